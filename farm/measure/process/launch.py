"""Starts a child in any interpreter: `python launch.py SOCKET WATCH PARENT_PID`.

The interpreter need not have gemm-farm. It gets this very copy, and none of the packages that are
installed beside it.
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
