"""Starts a measuring process: `python launch.py SOCKET_FD PROGRESS_FD PARENT_PID`.

gemm-farm need not be installed in the interpreter. This script imports the copy of `farm` that
contains it, without exposing the other packages that are installed next to that copy.
"""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

if __name__ == "__main__":
    spec = spec_from_file_location("farm", Path(__file__).parents[2] / "__init__.py")
    assert spec and spec.loader
    spec.loader.exec_module(sys.modules.setdefault("farm", module_from_spec(spec)))

    try:
        from farm.measure.process.server import main
    except ImportError as error:
        sys.exit(str(error))

    main(*map(int, sys.argv[1:]))
