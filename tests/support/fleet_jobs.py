"""Jobs for tests of a fleet, with a case that can be held up, and what their stores must show."""

import json
import re
from pathlib import Path

import pandas as pd

from tests.support.commands import parent_of, wait_until

CASES = 24


class FleetJob:
    """With `gate`, the case with that m stays in the library until the gate is opened."""

    def __init__(self, folder, library, top="", suite="", gate=None, cases=CASES, **variables):
        self.path, self.store, self.gate = folder / "job.toml", folder / "store", folder / "gate"
        self.cases = cases
        if gate:
            variables |= {"FAULT": "waits", "FAULT_M": gate, "FAULT_FILE": self.gate}
        table = ", ".join(f'{name} = "{value}"' for name, value in variables.items())
        self.path.write_text(
            f"{top}\n"
            f'[environments.e]\nlibraries = ["{library}"]\nenv = {{ {table} }}\n'
            "[timing]\nsetups = 1\ntimeout_s = 600\n"
            f'[[suite]]\nname = "s"\nm = {{ start = 1, stop = {cases} }}\nn = 4\nk = 4\n{suite}'
        )

    def held(self, count=1):
        """The processes that have come to the gate, once there are so many."""

        def arrived():
            files = sorted(
                self.gate.parent.glob("gate-*"), key=lambda file: file.stat().st_mtime_ns
            )
            return len(files) >= count and [Held(int(file.name[5:])) for file in files]

        return wait_until(arrived)

    def open(self):
        self.gate.touch()

    def rows(self):
        parts = list(self.store.glob("results/*/part-*"))
        return pd.read_parquet(self.store / "results") if parts else pd.DataFrame()

    def manifest(self):
        return json.loads(max(self.store.glob("runs/*/manifest.json")).read_text())

    def whole_rows(self, *targets):
        """Each case has exactly one row for each of these, and the run is complete."""
        rows = self.rows()
        expected = [(target, m) for target in sorted(targets) for m in range(1, self.cases + 1)]
        assert sorted(zip(rows["target"], rows["m"], strict=True)) == expected
        assert self.manifest()["state"] == "complete"
        return rows


class Held:
    def __init__(self, pid):
        self.child = pid

    @property
    def actor(self):
        return parent_of(self.child)

    @property
    def host(self):
        variables = Path(f"/proc/{self.child}/environ").read_text()
        return re.search("FARM_HOST=([^\0]+)", variables)[1]


def target(sku, driver="1.0"):
    return f"CPU {sku}, driver {driver}"


def attempts(rows, m):
    (row,) = rows[rows["m"] == m].to_dict("records")
    return [(each["purpose"], each["status"]) for each in row["attempts"]]
