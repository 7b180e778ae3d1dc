"""Which targets a run takes on, and which cards may work for them."""

from collections.abc import Collection, Iterable

from farm.model.errors import UserError
from farm.model.rules.patterns import sku_matches
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import ANY_SKU, Coverage, FleetRules, Target
from farm.model.text import listed

__all__ = ["TargetRegistry", "stack_of"]


def stack_of(fingerprints: Iterable[Fingerprint]) -> tuple[str, ...]:
    """What must agree between cards that share out one set of cases."""

    def describe(each: Fingerprint) -> str:
        software = each.software
        facts = {
            "build": software.build_id,
            "CUDA": software.platform.cuda_runtime,
            "libcuda": software.platform.libcuda,
            "variables": software.platform.variables,
            "timing method": each.method_version,
        }
        details = ", ".join(f"{name} {value}" for name, value in facts.items() if value)
        return f"{each.library.title} in {each.environment} ({details})"

    return tuple(sorted(map(describe, fingerprints)))


class TargetRegistry:
    def __init__(self, rules: FleetRules, earlier: Coverage | None) -> None:
        """`earlier` is that of the run that is being resumed."""
        self._patterns, self._earlier = rules.skus or (ANY_SKU,), earlier
        self.targets = dict.fromkeys(earlier.targets if earlier else ())
        self.stacks = dict(earlier.stacks) if earlier else {}
        self.widths = dict(earlier.widths) if earlier else {}
        self.is_open = True
        """Whether targets may still be added."""

    @property
    def absent(self) -> tuple[str, ...]:
        skus = {target.sku for target in self.targets}
        return tuple(
            each for each in self._patterns if not any(sku_matches(each, sku) for sku in skus)
        )

    def wants(self, target: Target) -> bool:
        """A resumed run takes on only what it lacked before."""
        if target in self.targets:
            return True
        patterns = self._patterns
        if self._earlier and not self._earlier.unknown:
            patterns = self._earlier.absent
        return self.is_open and any(sku_matches(each, target.sku) for each in patterns)

    def enrol(self, target: Target) -> None:
        self.targets.setdefault(target)

    def objection(self, card: Target, stack: tuple[str, ...]) -> str | None:
        """The first card of a target that is asked about sets its stack."""
        settled = self.stacks.setdefault(card.shared.name, stack)
        if stack == settled:
            return None
        has, had = (
            listed(sorted(set(a) - set(b))) for a, b in ((stack, settled), (settled, stack))
        )
        return f"it has {has}, where the run has {had}"

    def check_resumable(self, owed: Collection[Target], present: Collection[Target]) -> None:
        """A target that is gone is waited for, unless another has taken its place."""
        assert self._earlier
        strangers = [
            target.name
            for target in sorted(present)
            if target not in self._earlier.targets
            and any(sku_matches(each, target.sku) for each in self._patterns)
            and not any(sku_matches(each, target.sku) for each in self._earlier.absent)
        ]
        if strangers and (gone := [target.name for target in owed if target not in present]):
            raise UserError(
                f"cannot resume on another SKU or driver: the run needs {'; '.join(gone)}, and "
                f"the cluster has {'; '.join(strangers)}"
            )
