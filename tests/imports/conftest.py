from typing import NamedTuple

import pytest

from farm.imports.workload import Workload
from farm.workflows.importing import import_workload
from farm.workflows.plan import plan_job


class Imported(NamedTuple):
    weights: dict
    """The weight of each case in the job's plan, by the case's name."""
    workload: Workload


@pytest.fixture
def imported(tmp_path):
    """Return a function that imports a text, and plans the job that the import wrote."""

    def run(text, **options):
        (tmp_path / "calls.txt").write_text(text, encoding="utf-8", newline="")
        workload = import_workload([tmp_path / "calls.txt"], tmp_path / "app.toml", **options)
        entries = plan_job(tmp_path / "app.toml", kind="gpu")[1].entries
        return Imported({entry.case.name: entry.weight for entry in entries}, workload)

    return run
