"""Writing out one launch of a case: the first that goes wrong, or else the accuracy pass's."""

import csv
import json
from collections.abc import Iterator
from dataclasses import replace
from math import sqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np

from farm.devices.base import ReferenceCheck
from farm.measure.bench import Bench
from farm.measure.oracle.bounds import bounds_for
from farm.measure.oracle.exact import exact_deviation, plan_exact
from farm.measure.oracle.failures import download
from farm.measure.oracle.operands import Contents, real_contents
from farm.model.case import Case
from farm.model.matrix import Matrix, Operands
from farm.model.memory.arrays import Array, arranged, bits_differ, inside, parts_of
from farm.model.memory.discrepancy import Discrepancy, discrepancies

__all__ = ["dump"]

# Bits that change between calls may not do so at every call.
_REPEATS = 20
_ROWS_AT_ONCE = 1 << 16


class _Launch(NamedTuple):
    title: str
    case: Case
    contents: Contents
    comparison: ReferenceCheck


class _Errors(NamedTuple):
    problem: str
    name: str
    matrix: Matrix
    places: Array
    """Indexed [member or row or col, error]."""
    got: Array
    expected: Array


def dump(bench: Bench, case: Case, folder: Path) -> None:
    """The inputs are written first, so that a crash leaves some."""
    operands = bench.place(case)
    for number, launch in enumerate(_launches(bench, case, operands)):
        if not number:
            _save_inputs(bench, launch, folder)
        bench.progress.stage = launch.title
        if wrong := _run(bench, launch):
            break
    if not wrong:
        launch = _by_its_norm(bench, launch)
    expected, flags = bench.device.reference(launch.comparison)
    after = [download(bench.device, x) for x in operands.matrices]
    result, c = arranged(operands.c, after[2]), operands.c
    errors = [_errors("wrong", "C", c, flags, result, expected)]
    if not wrong and not flags.any():
        errors += _unsteady(bench, launch, result)
    errors += _strays(launch, _save_inputs(bench, launch, folder), after)
    _save(folder / "reference.npy", expected, case)
    _save(folder / "result.npy", result, case)
    _save_errors(folder / "errors.csv", errors)


def _launches(bench: Bench, case: Case, operands: Operands) -> Iterator[_Launch]:
    seed, plan = bench.settings.seed, plan_exact(case, bench.device.kind)
    for number in range(plan.launches):
        contents = plan.contents(seed, number)
        title = f"the exact pass, launch {number + 1} of {plan.launches}"
        yield _Launch(title, plan.case, contents, plan.comparison(contents, operands))
    contents, bounds = real_contents(seed, case), bounds_for(case)
    comparison = contents.comparison(case, operands, bounds.floor, bounds.element)
    yield _Launch("the accuracy pass", case, contents, comparison)


def _run(bench: Bench, launch: _Launch) -> bool:
    """Whether an element is wrong, or anything but C was written."""
    device, operands = bench.device, launch.comparison.operands
    inputs = [matrix for _, matrix, _ in launch.contents.inputs(operands)]
    launch.contents.write(device, operands)
    before = device.digest(operands.c, inputs)
    bench.run([bench.backend.bind(launch.case, operands)])
    if device.digest(operands.c, inputs)[1:] != before[1:]:
        return True
    if launch.title.startswith("the exact"):
        return exact_deviation(bench, launch.case, launch.comparison) is not None
    return bool(device.compare(launch.comparison).wrong_count)


def _by_its_norm(bench: Bench, launch: _Launch) -> _Launch:
    """If only the norm is above its bound, the wrong elements are those that push it there."""
    deviation, bound = bench.device.compare(launch.comparison), bounds_for(launch.case).frobenius
    if sqrt(deviation.error_squares / deviation.scale_squares) <= bound:
        return launch
    return launch._replace(comparison=replace(launch.comparison, limit=bound))


def _unsteady(bench: Bench, launch: _Launch, result: Array) -> Iterator[_Errors]:
    operands = launch.comparison.operands
    call = bench.backend.bind(launch.case, operands)
    first = bench.device.digest(operands.c)
    for _ in range(_REPEATS):
        launch.contents.restore_output(bench.device, operands)
        bench.run([call])
        if bench.device.digest(operands.c) != first:
            again = arranged(operands.c, download(bench.device, operands.c))
            yield _errors("differs", "C", operands.c, bits_differ(again, result), again, result)
            return


def _strays(launch: _Launch, before: list[Array], after: list[Array]) -> Iterator[_Errors]:
    matrices = launch.comparison.operands.matrices
    for name, x, old, new in zip(_names(matrices), matrices, before, after, strict=True):
        changes = bits_differ(old, new)
        if name == "C":
            inside(x, changes)[...] = False
        positions = np.flatnonzero(changes)
        places = np.array([x.index_at(each) for each in positions.tolist()], int).reshape(-1, 3).T
        yield _Errors("overwritten", name, x, places, new[0, positions], old[0, positions])


def _errors(problem: str, name: str, x: Matrix, flags: Array, got: Array, right: Array) -> _Errors:
    return _Errors(problem, name, x, np.array(np.nonzero(flags)), got[flags], right[flags])


def _names(matrices: tuple[Matrix, ...]) -> list[str]:
    return [*"ABC", *(f"D{number}" for number in range(len(matrices) - 3))]


def _save_inputs(bench: Bench, launch: _Launch, folder: Path) -> list[Array]:
    """Their buffers, as they were before the call."""
    case, comparison = launch.case, launch.comparison
    launch.contents.write(bench.device, comparison.operands)
    matrices = comparison.operands.matrices
    buffers = [download(bench.device, x) for x in matrices]
    for name, x, buffer in zip(_names(matrices), matrices, buffers, strict=True):
        _save(folder / f"{name}.npy", arranged(x, buffer), case)
    alpha, beta = (
        [each.real, each.imag] if each.imag else each
        for each in (comparison.alpha, comparison.beta)
    )
    facts = {"launch": launch.title, "alpha": alpha, "beta": beta, "scale_d": case.scale_d}
    (folder / "launch.json").write_text(json.dumps(facts, indent=1) + "\n")
    return buffers


def _save(path: Path, values: Array, case: Case) -> None:
    """NumPy alone cannot read bf16 and 8-bit floats, all of which f32 holds."""
    foreign = values.dtype.type.__module__ != "numpy"
    np.save(
        path,
        (values if case.batch > 1 else values[0]).astype(np.float32 if foreign else values.dtype),
    )


def _save_errors(path: Path, errors: list[_Errors]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("problem", "matrix", "member", "row", "col", *Discrepancy._fields))
        for problem, name, x, places, got, expected in errors:
            names = [name] if x.format.parts == 1 else [f"{name}.real", f"{name}.imag"]
            for start in range(0, len(got), _ROWS_AT_ONCE):
                some = slice(start, start + _ROWS_AT_ONCE)
                parts = zip(parts_of(got[some]), parts_of(expected[some]), strict=True)
                described = [discrepancies(x.format.part, *pair) for pair in parts]
                for place, *found in zip(places[:, some].T.tolist(), *described, strict=True):
                    rows = zip(names, found, strict=True)
                    writer.writerows((problem, part, *place, *each) for part, each in rows)
