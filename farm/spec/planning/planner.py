"""From a job to its plan: masks, filters, duplicates and limits."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from farm.model.case import EVERY_ALGO, Case, Entry
from farm.model.errors import UserError
from farm.model.run.plan import DISABLED, FILTERED, Plan, SuiteCount
from farm.model.run.settings import DeviceKind, default_backend
from farm.model.text import quoted
from farm.spec.job import Job
from farm.spec.planning.keyword_filter import keyword_filter
from farm.spec.planning.product import Product

__all__ = ["MOST_CASES", "make_plan"]

# About a GPU-day of work, and a few gigabytes in the submitter.
MOST_CASES = 5_000_000


@contextmanager
def _no_collection() -> Iterator[None]:
    """A plan has no cycles, and looking for them takes half the time of building a large one."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_no_collection()
def make_plan(
    job: Job,
    kind: DeviceKind,
    param_mask: int | None = None,
    keywords: str | None = None,
    instance_index: int | None = None,
    include_disabled: bool = False,
) -> Plan:
    """`param_mask` takes the place of the suites' own, and `instance_index` that of their algo."""
    matches = None if keywords is None else keyword_filter(keywords)
    running = {suite.name for suite in job.suites if suite.enabled or include_disabled}
    products = _products(job, kind, param_mask, _algo(instance_index), running)
    counts = [
        SuiteCount(suite.name, product.written, every_gpu=suite.every_gpu, weighted=suite.weighted)
        for suite, product in zip(job.suites, products, strict=True)
    ]
    plan = Plan(kind, [], [], counts)
    homes: dict[Case, str] = {}
    # A case in two suites stays in the one that runs it: at all, and then on the most cards.
    for suite, cases, count in sorted(
        zip(job.suites, products, counts, strict=True),
        key=lambda each: (kind == "cpu" and each[0].needs_gpu, not each[0].every_gpu),
    ):
        if suite.name not in running:
            count.dropped[f"{DISABLED}{suite.reason}"] = count.written
            continue
        built, weights = 0, suite.weights()
        name, usual, lacks_gpu = suite.name, suite.weight[0], kind == "cpu"
        for case, shape in cases.cases(count.dropped):
            built += 1
            if matches and not matches(f"{name}/{case.name}"):
                count.dropped[FILTERED] += 1
            elif case in homes:
                count.dropped[f"already in suite {quoted(homes[case])}"] += 1
            else:
                homes[case] = name
                weight = weights[shape] if weights else usual
                entry = Entry(name, case, weight)
                if lacks_gpu and (suite.needs_gpu or job.backends.get(case.backend) == "gpu"):
                    plan.skipped.append((entry, "needs a GPU"))
                    count.skipped += 1
                else:
                    plan.entries.append(entry)
                    count.kept += 1
        # A mask may pick just the shapes that drop out; it cannot mend types that never combine.
        unmasked = cases.shapes_kept == cases.shapes_written
        if not built and (unmasked or (cases.shapes_kept and not cases.to_expand)):
            reasons = "; ".join(count.dropped)
            raise UserError(f"{job.path}: suite {quoted(suite.name)}: no case is left: {reasons}")
    if not plan.size:
        reasons = "; ".join({reason: None for count in counts for reason in count.dropped})
        advice = "" if running else "; --include-disabled runs them"
        raise UserError(f"{job.path}: no case is left: {reasons}{advice}")
    return plan


def _algo(instance_index: int | None) -> str | None:
    if instance_index is not None and instance_index < -1:
        raise UserError(f"--instance-index {instance_index}: write an index from 0, or -1 for all")
    return (
        None
        if instance_index is None
        else EVERY_ALGO
        if instance_index < 0
        else str(instance_index)
    )


def _products(
    job: Job, kind: DeviceKind, param_mask: int | None, algo: str | None, running: set[str]
) -> list[Product]:
    products = []
    for suite in job.suites:
        mask = suite.param_mask if param_mask is None else param_mask
        backend = default_backend(kind, suite.only_kind)
        products.append(product := Product(suite, mask, backend, algo))
        if param_mask is None and not product.shapes_kept:
            raise UserError(
                f"{job.path}: suite {quoted(suite.name)}: param_mask: {mask:#x} keeps none of "
                f"its {product.shapes_written:,} shapes"
            )
    if not any(product.shapes_kept for product in products):
        longest = max(product.shapes_written for product in products)
        raise UserError(
            f"{job.path}: --param-mask {param_mask:#x} keeps nothing; bit i keeps each suite's "
            f"i-th shape, and the longest suite has {longest:,}"
        )
    sizes = {s.name: p.to_expand for s, p in zip(job.suites, products, strict=True)}
    if (total := sum(sizes[name] for name in running)) > MOST_CASES:
        largest = max((name for name in sizes if name in running), key=sizes.__getitem__)
        raise UserError(
            f"{job.path}: the job has {total:,} cases, above the limit of {MOST_CASES:,}; "
            f"suite {quoted(largest)} has {sizes[largest]:,}"
        )
    return products
