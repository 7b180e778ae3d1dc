"""Runs a hunt's findings as a job, which confirms slowdowns and lets `replay` find the cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from farm.model.errors import Incomplete
from farm.model.rules.verdict import Verdict
from farm.model.run.hunt import HuntFinding, Slowdown
from farm.model.run.result import FAILING
from farm.model.text import counted
from farm.spec.job import Job
from farm.spec.writing.hunt_job import findings_job
from farm.workflows._hunt.outcome import Hunt
from farm.workflows._output_files import writing_to
from farm.workflows._run.observer import Observer
from farm.workflows._run.options import SubmitOptions
from farm.workflows._run.outcome import Run
from farm.workflows.submit import run_job

__all__ = ["Findings"]


@dataclass(frozen=True)
class Findings:
    """Completes `result` after the search. `options.job_path` is the job file to write."""

    job: Job
    options: SubmitOptions
    backend_skus: Mapping[str, Sequence[str]]
    result: Hunt
    observer: Observer

    def keep_failures(self, stopped: bool) -> None:
        """Write the job of the failures, and run it unless the search was interrupted."""
        if findings := self.result.findings:
            self._write(findings, ())
            if not stopped:
                self._run(replace(self.options, time=False))

    def confirm_slowdowns(
        self, found: Sequence[Slowdown], least_ratio: float, stopped: bool
    ) -> None:
        """Run the job of the suspects, and then write a job of only what it confirmed."""
        result = self.result
        found = sorted(found, key=lambda each: -each.ratio)
        result.slowdowns = [each for each in found if each.remedy]
        suspects, run = [each for each in found if not each.remedy], None
        if (found or result.findings) and not stopped:
            self.observer.told(f"Measuring {counted(len(found), 'suspect')} again.")
            with writing_to(self.options.job_path.parent):
                text = self._text(result.findings, found)
            run = self._run(replace(self.options, job_text=text))
        if run:
            self._judge(suspects, run, least_ratio)
        elif slower := sum(each.ratio > 1 for each in suspects):
            result.gaps.append(f"{counted(slower, 'suspected slowdown')} could not be confirmed")
        if result.unexamined and not result.slowdowns:
            result.gaps.append(
                f"there was no time to examine {counted(result.unexamined, 'suspect')}"
            )
        findings = [each for each in result.findings if each.confirmed]
        if findings or result.slowdowns:
            self._write(findings, result.slowdowns)

    def _judge(self, suspects: Sequence[Slowdown], run: Run, least_ratio: float) -> None:
        """Sort the suspects by the verdicts of the run, and give them its times."""
        result = self.result
        pairs = {
            (row["case_id"], row["environment"], row["device_name"]): row
            for comparison in run.comparisons
            if not comparison.of_canary
            for row in comparison.cases.to_dict("records")
        }
        for each in suspects:
            place = each.fingerprint.environment, each.fingerprint.device.device_name
            rows = {case: pairs.get((case.id, *place), {}) for case in each.cases}
            wanted = Verdict.SLOWER if each.ratio > 1 else Verdict.FASTER
            confirmed = [case for case, row in rows.items() if row.get("time_verdict") == wanted]
            if confirmed:
                worst, *others = sorted(confirmed, key=lambda case: -rows[case]["ratio"])
                row = rows[worst]
                measured = replace(
                    each,
                    case=worst,
                    drawn=next(iter(others), None),
                    time_us=row["base_us"] * row["ratio"],
                    base_us=row["base_us"],
                    kernel=row["kernel"],
                    base_kernel=row["base_kernel"],
                )
                (result.slowdowns if each.ratio > 1 else result.gains).append(measured)
            elif each.ratio > 1 and (doubt := _doubt(rows[each.case], least_ratio)):
                result.gaps.append(f"{each.case.name} seemed slower, but {doubt}")
            else:
                result.dismissed += each.ratio > 1
        result.slowdowns.sort(key=lambda each: -each.ratio)
        result.gains.sort(key=lambda each: each.ratio)

    def _text(self, findings: Sequence[HuntFinding], slowdowns: Sequence[Slowdown]) -> str:
        path, seed = self.options.job_path, self.result.seed
        return findings_job(self.job, path, seed, findings, self.backend_skus, slowdowns)

    def _write(self, findings: Sequence[HuntFinding], slowdowns: Sequence[Slowdown]) -> None:
        path = self.options.job_path
        with writing_to(path.parent), path.open("x", encoding="utf-8") as file:
            file.write(self._text(findings, slowdowns))
        self.result.suite = path

    def _run(self, options: SubmitOptions) -> Run | None:
        """Run the job. A finding whose drawn case fails in it also counts as confirmed."""
        result = self.result
        try:
            run = run_job(options, self.observer)
        except (KeyboardInterrupt, Incomplete) as stop:
            result.gaps.append(f"the findings were not stored: {str(stop) or 'interrupted'}")
            return None
        if run.stopped_by:
            result.gaps.append(f"the run of the findings is incomplete: {run.stopped_by}")
        result.run_id, failures = run.run_id, run.summary.failures
        failed = set(zip(failures["case_id"], failures["environment"], strict=True))
        result.findings = [
            replace(each, confirmed=True)
            if (each.drawn.case.id, each.environment) in failed
            else each
            for each in result.findings
        ]
        return run


def _doubt(row: Mapping[Any, Any], least_ratio: float) -> str | None:
    """Return why a run that did not confirm a suspect has not cleared it either, or None."""
    for status, message in (("status", "message"), ("base_status", "base_message")):
        if row.get(status) in FAILING:
            return f"it fails the oracle: {row[message]}"
    if not row.get("both_pass"):
        return "it did not run again"
    if row["time_verdict"] == Verdict.INCONCLUSIVE and row["ratio"] > least_ratio:
        return f"its new times are inconclusive, at {row['ratio'] - 1:+.0%}"
    return None
