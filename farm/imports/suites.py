"""Groups imported cases into the suites of a job, and names the suites."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from farm.analysis.compare.times.steps import Step, name_in_steps, steps_and_layer
from farm.imports.backend_choice import needs_own_kernel, written_backend
from farm.model.case import Case
from farm.model.errors import UserError
from farm.spec.writing.job_text import variant_table

__all__ = ["ImportedSuite", "Use", "WeightedCase", "leaves_its_step", "suites_of"]

# A job allows 100 characters. This leaves room for a number that makes a name unique.
_MAX_NAME_LENGTH = 92
_MAX_LAYERS_IN_NAME = 3
# This leaves room for the start of a layer's name, and for the number of other layers.
_MAX_SHARED_STEP_LENGTH = 76


class Use(NamedTuple):
    """A place where a model or an application makes a call."""

    layer: str
    step: Step | None = None


class WeightedCase(NamedTuple):
    """A case, with its number of calls and the places that make them."""

    case: Case
    calls: float
    uses: Collection[Use]


class ImportedSuite(NamedTuple):
    """The table of a suite, and whether any of its cases needs an own kernel on an H100."""

    table: dict[str, Any]
    needs_own_kernel: bool


def suites_of(
    cases: Iterable[WeightedCase], backend: str | None, own_kernel: str | None
) -> Iterator[ImportedSuite]:
    """Yield one suite for each group of cases that have the same uses and differ only in shape.

    `own_kernel` replaces the backend of the cases that need one, and `backend` that of all others.
    """
    variants: defaultdict[Any, dict[str, float]] = defaultdict(dict)
    unserved = set()
    for case, calls, uses in cases:
        chosen = (own_kernel if needs_own_kernel(case) else None) or backend
        table = variant_table(case._replace(backend=chosen or case.backend))
        table["backend"] = chosen or written_backend(case)
        if not table["backend"]:
            del table["backend"]
        # A suite may have strides only if it names its batch.
        if case.strided_call:
            table["batch"] = 1
        steps = list(dict.fromkeys(use.step for use in uses if use.step))
        name = _name(uses, steps) if uses else f"{case.dtype}-{case.transpose}"
        shapes = variants[variant := (name, *table.items())]
        # A case that several steps share has the same number of calls in each.
        shapes[case.shape] = shapes.get(case.shape, 0) + calls / max(len(steps), 1)
        if not chosen and needs_own_kernel(case):
            unserved.add(variant)
    names = _unique([variant[0] for variant in variants])
    for name, (variant, shapes) in zip(names, variants.items(), strict=True):
        table = {"name": name, **dict(variant[1:])}
        weights = [int(each) if each == int(each) else each for each in shapes.values()]
        table["shape"] = list(shapes) if len(shapes) > 1 else next(iter(shapes))
        table["weight"] = weights if len(set(weights)) > 1 else weights[0]
        yield ImportedSuite(table, variant in unserved)


def leaves_its_step(uses: Collection[Use]) -> bool:
    """Return whether a table names a step for a case, and the name of its suite cannot keep it."""
    layers = [use.layer for use in uses]
    has_step = any(steps_and_layer(layer)[0] for layer in layers)
    return has_step and len(layers) > 1 and not _shared_step(layers)


def _name(uses: Collection[Use], steps: list[Step]) -> str:
    """Return a name with every step, and with as many of the layers as fit."""
    layers = list(dict.fromkeys(use.layer for use in uses))
    prefix = name_in_steps(steps, "") if steps else _shared_step(layers)
    layers = [layer.removeprefix(prefix) for layer in layers]
    name, room = "+".join(layers), _MAX_NAME_LENGTH - len(prefix)
    if steps and room < len(layers[0]):
        raise UserError(
            f"--tokens: {len(steps)} of the counts give {layers[0]} the same shape, which is too "
            "many to name in one suite; give fewer small counts"
        )
    if len(layers) > _MAX_LAYERS_IN_NAME or len(name) > room:
        rest = f"+{len(layers) - 1}-more" * (len(layers) > 1)
        name = layers[0][: room - len(rest)] + rest
    return prefix + name


def _shared_step(layers: list[str]) -> str:
    """Return the step, such as `decode-16/`, that starts the names of all these layers, or "".

    A suite stays in the step's workload only if its name has the step once, at the start.
    """
    prefix, *others = {name.removesuffix(steps_and_layer(name)[1]) for name in layers}
    return "" if others or len(prefix) > _MAX_SHARED_STEP_LENGTH else prefix


def _unique(names: list[str]) -> Iterator[str]:
    """Yield the names, with a number after each one that repeats an earlier one."""
    taken, counts = set(names), Counter[str]()
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}-{counts[name]}" in taken:
            counts[name] += 1
        yield name if counts[name] == 1 else f"{name}-{counts[name]}"
