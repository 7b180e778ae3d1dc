#!/bin/sh
# Installs this checkout into a virtual environment, with the extra that its GPUs need.
#
#   infra/install.sh VENV [EXTRA]     PYTHON chooses the interpreter (default: python3)
set -eu
venv=${1:?usage: infra/install.sh VENV [EXTRA]}
extras=${2:-}
python=${PYTHON:-python3}

"$python" -c 'import sys; sys.version_info < (3, 11) and sys.exit(
    "gemm-farm needs Python 3.11 or newer; name one with PYTHON=...")'

if gpus=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null); then
    # CUDA 13 needs driver 580 or newer, and compute capability 7.5 or higher on every GPU.
    cuda=$(echo "$gpus" | LC_ALL=C awk -F, '$1 + 0 < 580 || $2 + 0 < 7.5 { old = 1 }
        END { print old ? "cuda12" : "cuda13" }')
    extras=${extras:+$extras,}$cuda
elif amd-smi list 2>/dev/null | grep -q '^GPU'; then
    extras=${extras:+$extras,}rocm7
fi

echo "Installing gemm-farm${extras:+[$extras]} into $venv" >&2
"$python" -m venv "$venv"
# pip would take minutes. uv ignores pip's settings, so name a mirror in UV_DEFAULT_INDEX too.
"$venv/bin/python" -m pip install --quiet uv
"$venv/bin/uv" pip install --quiet --python "$venv/bin/python" \
    --editable "$(dirname "$0")/..${extras:+[$extras]}"
