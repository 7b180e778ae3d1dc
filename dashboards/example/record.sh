#!/usr/bin/env bash
# Records the example store in the directory STORE. It needs a GPU.
# Usage: record.sh STORE
set -euo pipefail
store=$(realpath "$1")
suites=$(realpath "$(dirname "$0")/suites.toml")
cd "$(mktemp -d)"
export FARM_HOST=h100-node

# Exit code 1 means a failure or a regression. It is accepted, because the example shows both.
submit() {
    printf 'name = "%s"\nseed = 1\n%b\n' "$1" "$2" | cat - "$suites" >"$1.toml"
    python3 -m farm submit "$1.toml" --store "$store" || [ $? -eq 1 ]
}

for _ in 1 2 3; do
    submit nightly ''
done
for _ in 1 2 3; do
    submit nightly '[environments.default]\nenv.NVIDIA_TF32_OVERRIDE = "0"'
done
submit trial '[environments.current]\n[environments.candidate]\nenv.NVIDIA_TF32_OVERRIDE = "1"'

# Shorten each path to its file name, and delete each run's lease file. No result is changed.
python3 - "$store" <<'PYTHON'
import re
import sys
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

for manifest in Path(sys.argv[1]).glob("runs/*/manifest.json"):
    manifest.write_text(re.sub(r'(?<=_path": ")[^"]*/', "", manifest.read_text()))
    manifest.with_name("owner").unlink()
for part in Path(sys.argv[1]).glob("results/*/*.parquet"):
    rows = pq.ParquetFile(part).read()
    for name in ("libcuda_path", "library_path"):
        short = pc.replace_substring_regex(rows[name], ".*/", "")
        rows = rows.set_column(rows.column_names.index(name), name, short)
    pq.write_table(rows, part, compression="zstd", write_page_checksum=True, store_schema=False)
PYTHON
