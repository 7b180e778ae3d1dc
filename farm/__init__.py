"""Verifies and times GEMM libraries on a fleet of GPUs.

    import farm

    run = farm.submit("smoke.toml")
    rows = farm.load_results(run.run_id)

docs/python.md describes this interface. Each function is imported at its first use, because a
measuring process imports this package too, and may have only NumPy and ml-dtypes.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from farm.model.errors import ExitCode, Incomplete, Unsupported, UserError

if TYPE_CHECKING:
    from farm.backends._arrays import array_of
    from farm.workflows.bisect import bisect
    from farm.workflows.compare import compare, compare_skus
    from farm.workflows.dashboard import serve_dashboard, write_dashboard
    from farm.workflows.devices import list_devices
    from farm.workflows.doctor import doctor
    from farm.workflows.hunt import hunt
    from farm.workflows.importing import import_workload
    from farm.workflows.plan import plan_job
    from farm.workflows.qualify import qualify
    from farm.workflows.replay import replay
    from farm.workflows.results import label_run, load_results, load_runs, load_side_by_side
    from farm.workflows.starters import write_starters
    from farm.workflows.status import known_issues, notify, status
    from farm.workflows.submit import Observer, Run, submit
    from farm.workflows.trends import fleet, history
    from farm.workflows.tune import tune

__all__ = [
    "ExitCode",
    "Incomplete",
    "Observer",
    "Run",
    "Unsupported",
    "UserError",
    "__version__",
    "array_of",
    "bisect",
    "compare",
    "compare_skus",
    "doctor",
    "fleet",
    "history",
    "hunt",
    "import_workload",
    "known_issues",
    "label_run",
    "list_devices",
    "load_results",
    "load_runs",
    "load_side_by_side",
    "notify",
    "plan_job",
    "qualify",
    "replay",
    "serve_dashboard",
    "status",
    "submit",
    "tune",
    "write_dashboard",
    "write_starters",
]

__version__ = "0.1.0"

_LAZY_NAMES = {
    "backends._arrays": ("array_of",),
    "workflows.bisect": ("bisect",),
    "workflows.compare": ("compare", "compare_skus"),
    "workflows.dashboard": ("serve_dashboard", "write_dashboard"),
    "workflows.devices": ("list_devices",),
    "workflows.doctor": ("doctor",),
    "workflows.hunt": ("hunt",),
    "workflows.importing": ("import_workload",),
    "workflows.plan": ("plan_job",),
    "workflows.qualify": ("qualify",),
    "workflows.replay": ("replay",),
    "workflows.results": ("label_run", "load_results", "load_runs", "load_side_by_side"),
    "workflows.starters": ("write_starters",),
    "workflows.status": ("known_issues", "notify", "status"),
    "workflows.submit": ("Observer", "Run", "submit"),
    "workflows.trends": ("fleet", "history"),
    "workflows.tune": ("tune",),
}

# Type checkers must not see this, or they would accept any attribute of `farm`.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY_NAMES.items():
            if name in names:
                return getattr(import_module(f"farm.{module}"), name)
        raise AttributeError(f"module 'farm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
