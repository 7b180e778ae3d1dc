import pytest

from farm.workflows.plan import plan_job


@pytest.fixture
def plan(write_job):
    """Return a function that plans a job whose first suite, "dense", has the given lines."""

    def make(lines, top="", kind="gpu", **options):
        job = write_job(f'{top}\n[[suite]]\nname = "dense"\n{lines}')
        return plan_job(job, kind=kind, **options)[1]

    return make
