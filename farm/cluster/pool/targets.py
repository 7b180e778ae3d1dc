"""Decides which targets a run covers, and which devices may measure for them."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from farm.model.errors import UserError
from farm.model.rules.patterns import sku_matches
from farm.model.run.fingerprint import Fingerprint
from farm.model.run.fleet import ANY_SKU, Coverage, FleetRules, Target, allows_sku
from farm.model.run.manifest import Manifest
from farm.model.text import listed

__all__ = ["TargetRegistry", "describe_software", "stored_coverage"]


def describe_software(fingerprints: Iterable[Fingerprint]) -> tuple[str, ...]:
    """Return a device's `Software` and timing method as text, one line per fingerprint.

    The driver is omitted, because it is part of the target. Manifests store these lines and a
    resumed run compares them, so `stored_coverage` must convert any older format.
    """
    return tuple(sorted(map(_describe, fingerprints)))


def stored_coverage(run: Manifest) -> Coverage:
    """Return a stored run's coverage, with its software as `describe_software` gives it.

    Some stored descriptions do not name libcuda, but the run's fingerprints do.
    """
    current = {
        (Target(each.device.device_name, each.device.driver_version).name, line): _describe(each)
        for each in run.fingerprints
        for line in [_describe(replace(each, device=replace(each.device, libcuda_path=None)))]
    }
    stacks = {
        target: tuple(sorted(current.get((target, line), line) for line in lines))
        for target, lines in run.coverage.stacks.items()
    }
    return replace(run.coverage, stacks=stacks)


def _describe(fingerprint: Fingerprint) -> str:
    software = fingerprint.software
    facts = {
        "build": software.build_id,
        "CUDA": software.shared.cuda_runtime,
        "libcuda": software.shared.libcuda,
        "variables": software.shared.variables,
        "packages": software.shared.packages,
        "commit": software.shared.commit,
        "image": software.shared.image,
        "timing method": fingerprint.method_version,
    }
    details = ", ".join(f"{name} {value}" for name, value in facts.items() if value)
    return f"{fingerprint.library.title} in {fingerprint.environment} ({details})"


class TargetRegistry:
    """The targets of a run, and the software that all devices of each target must have."""

    def __init__(self, rules: FleetRules, resumed: Coverage | None) -> None:
        """`resumed` is the stored coverage of a run that is being resumed."""
        self._patterns, self._resumed = rules.skus or (ANY_SKU,), resumed
        self._screened_skus = rules.screened_skus
        self.targets = dict.fromkeys(resumed.targets if resumed else ())
        self.software = dict(resumed.stacks) if resumed else {}
        self.most_devices = dict(resumed.widths) if resumed else {}
        """Both are by the name of a target, as in `Coverage`."""
        self.is_open = True
        """Whether targets can still be added. That ends with the first pass over the cases."""

    @property
    def unmatched_patterns(self) -> tuple[str, ...]:
        """The job's SKU patterns that no target matches."""
        skus = {target.sku for target in self.targets}
        return tuple(
            each for each in self._patterns if not any(sku_matches(each, sku) for sku in skus)
        )

    def wants(self, target: Target) -> bool:
        """Return whether the run needs this target. A resumed run adds only those it lacked."""
        if target in self.targets:
            return True
        patterns = self._patterns
        if self._resumed and not self._resumed.unknown:
            patterns = self._resumed.absent
        return self.is_open and any(sku_matches(each, target.sku) for each in patterns)

    def screens(self, target: Target | None) -> bool:
        """Return whether screening, if the run has any, covers a target. None is an unknown one."""
        return target is None or allows_sku(self._screened_skus, target.sku)

    def add(self, target: Target) -> None:
        self.targets.setdefault(target)

    def software_mismatch(self, target: Target, software: tuple[str, ...]) -> str | None:
        """Describe how a device's software differs from its target's. The first device sets it."""
        required = self.software.setdefault(target.name, software)
        if software == required:
            return None
        extra, lacking = sorted({*software} - {*required}), sorted({*required} - {*software})
        return f"it has {listed(extra)}, but the run uses {listed(lacking)}"

    def check_resumable(self, unfinished: Collection[Target], present: Collection[Target]) -> None:
        """Raise UserError if another SKU or driver has replaced an unfinished target.

        A target that is only absent is waited for.
        """
        assert self._resumed
        new = [
            target.name
            for target in sorted(present)
            if target not in self._resumed.targets
            and any(sku_matches(each, target.sku) for each in self._patterns)
            and not any(sku_matches(each, target.sku) for each in self._resumed.absent)
        ]
        if new and (gone := [target.name for target in unfinished if target not in present]):
            raise UserError(
                f"cannot resume on another SKU or driver: the run needs {'; '.join(gone)}, and "
                f"the cluster has {'; '.join(new)}"
            )
