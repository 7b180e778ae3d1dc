#!/bin/sh
# Installs this checkout into a virtual environment, with the CUDA extra that the driver supports.
#
#   infra/install.sh VENV [EXTRA]     PYTHON chooses the interpreter (default: python3)
set -eu
venv=${1:?usage: infra/install.sh VENV [EXTRA]}
extras=${2:-}
python=${PYTHON:-python3}

"$python" -c 'import sys; sys.version_info < (3, 11) and sys.exit(
    "gemm-farm needs Python 3.11 or newer; name one with PYTHON=...")'

if driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null); then
    # CUDA 13 needs driver 580 or newer.
    if [ "${driver%%.*}" -ge 580 ]; then cuda=cuda13; else cuda=cuda12; fi
    extras=${extras:+$extras,}$cuda
fi

echo "Installing gemm-farm${extras:+[$extras]} into $venv" >&2
"$python" -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --editable "$(dirname "$0")/..${extras:+[$extras]}"
