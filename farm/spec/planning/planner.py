"""Turns a job into a plan: applies masks and filters, removes duplicates, and checks limits."""

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from farm.model.case import EVERY_ALGO, Case, Entry
from farm.model.errors import UserError
from farm.model.platforms import Platform, platform_named, vendor_of
from farm.model.run.plan import DISABLED, DUPLICATE, FILTERED, FOREIGN, Claim, Plan, SuiteCount
from farm.model.text import quoted
from farm.spec.job import Job
from farm.spec.planning.cartesian_product import Product
from farm.spec.planning.keyword_filter import keyword_filter

__all__ = ["MAX_CASES", "make_plan"]

# This many cases take about a day on one GPU, and a few gigabytes of the submitter's memory.
MAX_CASES = 5_000_000


@contextmanager
def _gc_disabled() -> Iterator[None]:
    """Disable the garbage collector.

    A plan has no reference cycles, and searching for them takes half the time of building a large
    plan.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_gc_disabled()
def make_plan(
    job: Job,
    device: str,
    param_mask: int | None = None,
    keywords: str | None = None,
    instance_index: int | None = None,
    include_disabled: bool = False,
    may_be_empty: bool = False,
) -> Plan:
    """Expand a job into its cases for the platform that is named `device`.

    `param_mask` replaces each suite's `param_mask`, and `instance_index` replaces its `algo`.
    `keywords` is a `-k` expression. Raises UserError if there are too many cases or, unless
    `may_be_empty`, if none is left.
    """
    platform = platform_named(device)
    matches = None if keywords is None else keyword_filter(keywords)
    running = {suite.name for suite in job.suites if suite.enabled or include_disabled}
    products = _products(job, platform, param_mask, _algo(instance_index), running)
    counts = [
        SuiteCount(
            suite.name,
            product.written,
            every_gpu=suite.every_gpu,
            weighted=suite.weighted,
            skus=tuple(dict.fromkeys(suite.skus)),
            vendor=_vendor(suite.backend or ()),
        )
        for suite, product in zip(job.suites, products, strict=True)
    ]
    plan = Plan(platform, [], [], counts)
    on_cpu = platform.kind == "cpu"
    foreign = {
        backend: f"{FOREIGN}{vendor.title}"
        for backend in job.backends
        if (vendor := vendor_of(backend)) and platform.excludes(backend)
    }
    # The first suite of each case, among the suites that run on every SKU.
    suite_of: dict[Case, str] = {}
    # The cases whose first suite has `skus`, with each suite that may get to run them.
    limited: dict[Case, list[Claim]] = {}
    screened = {suite.name: suite.every_gpu for suite in job.suites}
    # A case that is in several suites stays in the first one in this order. Suites that can run on
    # this kind of device come first, among them the suites that run on every GPU, and among those
    # the suites that run on every SKU.
    for suite, product, count in sorted(
        zip(job.suites, products, counts, strict=True),
        key=lambda each: (on_cpu and each[0].needs_gpu, not each[0].every_gpu, bool(each[0].skus)),
    ):
        if suite.name not in running:
            count.dropped[f"{DISABLED}{suite.reason}"] = count.written
            continue
        built, weights = 0, suite.weights()
        name, suite_weight, is_limited = suite.name, suite.weight[0], bool(suite.skus)
        for case, shape in product.cases(count.dropped):
            built += 1
            if matches and not matches(f"{name}/{case.name}"):
                count.dropped[FILTERED] += 1
            elif case.backend in foreign:
                count.dropped[foreign[case.backend]] += 1
            elif case in suite_of:
                # Manifests store the keys of `dropped` and `--resume` compares them with a new
                # plan, so this text must not change.
                count.dropped[f"{DUPLICATE}{quoted(suite_of[case])}"] += 1
            else:
                if not is_limited:
                    suite_of[case] = name
                weight = weights[shape] if weights else suite_weight
                entry = Entry(name, case, weight)
                lacks_gpu = on_cpu and (suite.needs_gpu or job.backends.get(case.backend) == "gpu")
                skipped = "needs a GPU" if lacks_gpu else None
                duplicate = None
                if is_limited or (limited and case in limited):
                    claims = limited.setdefault(case, [])
                    duplicate = _add_claim(claims, Claim(entry, skipped), screened)
                if duplicate:
                    count.dropped[duplicate] += 1
                elif skipped:
                    plan.skipped.append((entry, skipped))
                    count.skipped += 1
                else:
                    plan.entries.append(entry)
                    count.kept += 1
        # An empty suite is an error, unless a mask may have selected only shapes that drop out.
        # A suite with no valid combination of types is empty under any mask.
        unmasked = product.shapes_kept == product.shapes_written
        if not built and (unmasked or (product.shapes_kept and not product.to_expand)):
            reasons = "; ".join(count.dropped)
            where = f"{job.file_of(suite)}: suite {quoted(suite.name)}"
            raise UserError(f"{where}: no case is left: {reasons}")
    if not plan.size and not may_be_empty:
        found = {reason: None for count in counts for reason in count.dropped}
        reasons = "; ".join([each for each in found if each.startswith(FOREIGN)] or found)
        advice = "" if running else "; --include-disabled runs them"
        raise UserError(f"{job.path}: no case is left: {reasons}{advice}")
    plan.contested.update((case, claims) for case, claims in limited.items() if len(claims) > 1)
    return plan


def _vendor(backends: Iterable[str]) -> str | None:
    """Return the name of the GPU platform that all these backends belong to, if there is one."""
    vendors = set(map(vendor_of, backends))
    only = vendors.pop() if len(vendors) == 1 else None
    return only.name if only else None


def _add_claim(claims: list[Claim], claim: Claim, screened: Mapping[str, bool]) -> str | None:
    """Add a suite's claim to a case. If the case needs no further row, return the reason.

    A case has at most one row per device, for its screened suites, and one per target, for its
    other suites. `screened` says which kind each suite is.
    """
    name, earlier = claim.entry.suite, [each.entry.suite for each in claims]
    if name in earlier:
        return f"{DUPLICATE}{quoted(name)}"
    claims.append(claim)
    owner = next((each for each in earlier if screened[each] == screened[name]), None)
    return owner and f"{DUPLICATE}{quoted(owner)} on its SKUs; it runs here on the others"


def _algo(instance_index: int | None) -> str | None:
    """Return the value of `algo` that `--instance-index` stands for."""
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
    job: Job, platform: Platform, param_mask: int | None, algo: str | None, running: set[str]
) -> list[Product]:
    """Return each suite's product, after checking the masks and the total number of cases."""
    products = []
    for suite in job.suites:
        mask = suite.param_mask if param_mask is None else param_mask
        backend = platform.default_backend(suite.case_kind.name)
        products.append(product := Product(suite, mask, backend, algo))
        if param_mask is None and not product.shapes_kept:
            raise UserError(
                f"{job.file_of(suite)}: suite {quoted(suite.name)}: param_mask: {mask:#x} keeps "
                f"none of its {product.shapes_written:,} shapes"
            )
    if not any(product.shapes_kept for product in products):
        longest = max(product.shapes_written for product in products)
        raise UserError(
            f"{job.path}: --param-mask {param_mask:#x} keeps nothing; bit i keeps each suite's "
            f"i-th shape, and the longest suite has {longest:,}"
        )
    sizes = {s.name: p.to_expand for s, p in zip(job.suites, products, strict=True)}
    if (total := sum(sizes[name] for name in running)) > MAX_CASES:
        largest = max((name for name in sizes if name in running), key=sizes.__getitem__)
        raise UserError(
            f"{job.path}: the job has {total:,} cases, above the limit of {MAX_CASES:,}; "
            f"suite {quoted(largest)} has {sizes[largest]:,}"
        )
    return products
