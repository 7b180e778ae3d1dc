from typing import NamedTuple

import pytest

from farm.imports.workload import Workload
from farm.workflows.importing import import_workload
from farm.workflows.plan import plan_job


class Imported(NamedTuple):
    weights: dict
    """By the name of each case in the job's plan."""
    workload: Workload


@pytest.fixture
def imported(tmp_path):
    def run(text, **options):
        (tmp_path / "calls.txt").write_text(text, encoding="utf-8", newline="")
        workload = import_workload([tmp_path / "calls.txt"], tmp_path / "app.toml", **options)
        entries = plan_job(tmp_path / "app.toml", kind="gpu")[1].entries
        return Imported({entry.case.name: entry.weight for entry in entries}, workload)

    return run
