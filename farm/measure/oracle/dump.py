"""Writes the matrices and the wrong elements of one launch to files, for `farm replay --dump`.

It writes the first launch that fails or, if none fails, the launch of the accuracy pass.
"""

import csv
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from farm.devices.base import ReferenceCheck
from farm.devices.cpu.expected import to_double
from farm.measure.bench import Bench
from farm.measure.oracle.error_bounds import bounds_for
from farm.measure.oracle.exact import exact_deviation, plan_exact
from farm.measure.oracle.failures import BACKEND_ERRORS, CheckFailed, download
from farm.measure.oracle.operands import Contents
from farm.measure.oracle.realistic import accuracy_contents
from farm.measure.oracle.second_output import check_second_output, second_gemm
from farm.measure.oracle.special_plan import special_launches
from farm.measure.oracle.special_values import check_special_launch
from farm.model.case import Case
from farm.model.matrix import Matrix, Operands
from farm.model.memory.arrays import Array, arranged, bits_differ, inside, numpy_type, parts_of
from farm.model.memory.discrepancy import Discrepancy, discrepancies
from farm.model.memory.matrices import names_of
from farm.model.run.result import Check

__all__ = ["dump"]

# Nondeterministic output bits may not differ in every call, so the call is repeated many times.
_REPEATS = 20
_ROWS_PER_CHUNK = 1 << 16


class _Launch(NamedTuple):
    """One launch of a pass, with what is needed to check it."""

    title: str
    case: Case
    contents: Contents
    reference_check: ReferenceCheck


class _Errors(NamedTuple):
    """The elements of one matrix that have one kind of problem. Each is a row of errors.csv."""

    problem: str
    name: str
    matrix: Matrix
    indices: Array
    """Has the shape (3, errors): the batch member, row and column of each error."""
    got: Array
    expected: Array


def dump(bench: Bench, case: Case, folder: Path) -> None:
    """Write the files of the case to `folder`.

    The first launch's inputs are written before any call, so that a crash still leaves them.
    """
    operands = bench.place(case)
    for number, launch in enumerate(_launches(bench, case, operands)):
        if not number:
            _save_inputs(bench, launch, folder)
        bench.progress.stage = launch.title
        if failed := _launch_fails(bench, launch):
            break
    if not failed and _dump_special_values(bench, case, operands, folder):
        return
    if not failed:
        _launch_fails(bench, launch)
        launch = _with_norm_limit(bench, launch)
    expected, flags = bench.device.reference(launch.reference_check)
    after = [download(bench.device, x) for x in operands.matrices]
    result, c = arranged(operands.c, after[2]), operands.c
    errors = [_flagged_errors("wrong", "C", c, flags, result, expected)]
    if not failed and not flags.any() and case.deterministic:
        errors += _repeat_errors(bench, launch, result)
    second = _second_output(bench, launch)
    errors += _second_errors(bench, launch)
    errors += _stray_writes(launch, _save_inputs(bench, launch, folder), after)
    for name, values in ({"reference": expected, "result": result} | second).items():
        _save(folder / f"{name}.npy", values, case)
    _save_errors(folder / "errors.csv", errors)


def _dump_special_values(bench: Bench, case: Case, operands: Operands, folder: Path) -> bool:
    """If a launch with special values fails, write its files and return True."""
    plan, c = plan_exact(case, bench.device.kind), operands.c
    for launch in special_launches(bench.settings.seed, plan.case, operands):
        try:
            check_special_launch(bench, operands, bench.bind(plan.case, operands), launch)
        except BACKEND_ERRORS:
            return False
        except CheckFailed:
            result = arranged(c, download(bench.device, c))
            expected = np.zeros_like(to_double(result))
            for line in launch.lines:
                expected[line.place] = line.expected
            flags = ~np.isclose(to_double(result), expected, rtol=0.01, atol=0.5, equal_nan=True)
            check = plan.reference_check(launch.contents, operands)
            title = f"special values in {'AB'[launch.operand]}"
            _save_inputs(bench, _Launch(title, plan.case, launch.contents, check), folder)
            for name, values in {"reference": expected, "result": result}.items():
                _save(folder / f"{name}.npy", values, case)
            errors = _flagged_errors("wrong", "C", c, flags, result, expected)
            _save_errors(folder / "errors.csv", [errors])
            return True
    return False


def _launches(bench: Bench, case: Case, operands: Operands) -> Iterator[_Launch]:
    """Yield the launches of the exact pass, and then the launch of the accuracy pass."""
    seed = bench.settings.seed
    plan = plan_exact(case, bench.device.kind, bench.settings.k_phase)
    for number in range(plan.launches):
        contents = plan.contents(seed, number)
        title = f"the exact pass, launch {number + 1} of {plan.launches}"
        yield _Launch(title, plan.case, contents, plan.reference_check(contents, operands))
    contents, bounds = accuracy_contents(seed, case), bounds_for(case, bench.device.platform)
    reference_check = contents.reference_check(case, operands, bounds.floor, bounds.element)
    yield _Launch("the accuracy pass", case, contents, reference_check)


def _launch_fails(bench: Bench, launch: _Launch) -> bool:
    """Run the launch, and return whether an element is wrong or anything outside C was written."""
    device, operands = bench.device, launch.reference_check.operands
    inputs = [matrix for _, matrix, _ in launch.contents.inputs(operands)]
    launch.contents.write(device, operands)
    before = device.digest(operands.c, inputs)
    bench.run([bench.bind(launch.case, operands)])
    if device.digest(operands.c, inputs)[1:] != before[1:]:
        return True
    if _second_errors(bench, launch):
        return True
    if launch.title.startswith("the exact"):
        return exact_deviation(bench, launch.case, launch.reference_check) is not None
    return bool(device.compare(launch.reference_check).wrong_count)


def _second_errors(bench: Bench, launch: _Launch) -> list[_Errors]:
    """Return the first wrong elements of a second output, if it fails its check."""
    operands = launch.reference_check.operands
    check = Check.EXACT if launch.title.startswith("the exact") else Check.ACCURACY
    try:
        check_second_output(bench, launch.case, operands, launch.contents, check)
    except CheckFailed as failed:
        x, wrong = operands.second_output, failed.failure.wrong_elements
        assert x
        indices = np.array([(0, each.row, each.col) for each in wrong], int).reshape(-1, 3).T
        got = np.array([each.got for each in wrong]).astype(numpy_type(x.format))
        return [
            _Errors("wrong", str(x.role), x, indices, got, np.array([e.expected for e in wrong]))
        ]
    return []


def _second_output(bench: Bench, launch: _Launch) -> dict[str, Array]:
    """Return any second output and, unless it is a mask, its reference, by their files' names."""
    operands = launch.reference_check.operands
    if not (x := operands.second_output):
        return {}
    values = {str(x.role): arranged(x, download(bench.device, x))}
    if not x.format.integer:
        _, check = second_gemm(launch.case, operands, launch.contents)
        values[f"{x.role}_reference"], _ = bench.device.reference(check)
    return values


def _with_norm_limit(bench: Bench, launch: _Launch) -> _Launch:
    """If the error's norm is too large, return the launch with the norm's bound as its limit.

    The elements that push the norm above its bound are then listed as wrong.
    """
    deviation = bench.device.compare(launch.reference_check)
    bound = bounds_for(launch.case, bench.device.platform).frobenius
    if deviation.frobenius <= bound:
        return launch
    return launch._replace(reference_check=replace(launch.reference_check, limit=bound))


def _repeat_errors(bench: Bench, launch: _Launch, result: Array) -> Iterator[_Errors]:
    """Repeat the launch until its output bits differ from `result`, and yield the differences."""
    operands = launch.reference_check.operands
    call = bench.bind(launch.case, operands)
    first = bench.device.digest(operands.c)
    for _ in range(_REPEATS):
        launch.contents.restore_output(bench.device, operands)
        bench.run([call])
        if bench.device.digest(operands.c) != first:
            again = arranged(operands.c, download(bench.device, operands.c))
            yield _flagged_errors(
                "differs", "C", operands.c, bits_differ(again, result), again, result
            )
            return


def _stray_writes(launch: _Launch, before: list[Array], after: list[Array]) -> Iterator[_Errors]:
    """Yield the changes that the call made to the inputs and to the memory around C."""
    matrices = launch.reference_check.operands.matrices
    for name, x, old, new in zip(names_of(matrices), matrices, before, after, strict=True):
        changes = bits_differ(old, new)
        if name == "C" or x.is_second_output:
            inside(x, changes)[...] = False
        positions = np.flatnonzero(changes)
        indices = np.array([x.index_at(each) for each in positions.tolist()], int).reshape(-1, 3).T
        yield _Errors("overwritten", name, x, indices, new[0, positions], old[0, positions])


def _flagged_errors(
    problem: str, name: str, matrix: Matrix, flags: Array, got: Array, expected: Array
) -> _Errors:
    return _Errors(problem, name, matrix, np.array(np.nonzero(flags)), got[flags], expected[flags])


def _save_inputs(bench: Bench, launch: _Launch, folder: Path) -> list[Array]:
    """Fill the operands, save them and the scalars, and return host copies of their buffers."""
    case, reference_check = launch.case, launch.reference_check
    launch.contents.write(bench.device, reference_check.operands)
    matrices = reference_check.operands.matrices
    buffers = [download(bench.device, x) for x in matrices]
    for name, x, buffer in zip(names_of(matrices), matrices, buffers, strict=True):
        _save(folder / f"{name}.npy", arranged(x, buffer), case)
    alpha, beta = (
        [each.real, each.imag] if each.imag else each
        for each in (reference_check.alpha, reference_check.beta)
    )
    record: dict[str, object] = {
        "launch": launch.title,
        "alpha": alpha,
        "beta": beta,
        "scale_d": case.scale_d,
    }
    if groups := matrices[2].groups:
        record["groups"] = [{k: [x.start, x.stop] for k, x in g._asdict().items()} for g in groups]
    (folder / "launch.json").write_text(json.dumps(record, indent=1) + "\n")
    return buffers


def _save(path: Path, values: Array, case: Case) -> None:
    """Save an array. Types that plain NumPy cannot read, such as bf16, are widened to f32."""
    is_ml_dtype = values.dtype.type.__module__ != "numpy"
    dtype = np.float32 if is_ml_dtype else values.dtype
    np.save(path, (values if case.batch > 1 or len(values) > 1 else values[0]).astype(dtype))


def _save_errors(path: Path, errors: list[_Errors]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("problem", "matrix", "member", "row", "col", *Discrepancy._fields))
        for problem, name, x, indices, got, expected in errors:
            names = [name] if x.format.parts == 1 else [f"{name}.real", f"{name}.imag"]
            for start in range(0, len(got), _ROWS_PER_CHUNK):
                chunk = slice(start, start + _ROWS_PER_CHUNK)
                parts = zip(parts_of(got[chunk]), parts_of(expected[chunk]), strict=True)
                described = [discrepancies(x.format.part, *pair) for pair in parts]
                for index, *per_part in zip(indices[:, chunk].T.tolist(), *described, strict=True):
                    rows = zip(names, per_part, strict=True)
                    writer.writerows((problem, part, *index, *each) for part, each in rows)
