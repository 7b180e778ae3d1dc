"""Says in a few words what changed in the software or hardware when a problem began or ended."""

from collections.abc import Iterable, Sequence

import pandas as pd

from farm.analysis.compare.fingerprints import FINGERPRINT_COLUMNS, Difference, differences
from farm.analysis.history.versions import RunStack
from farm.analysis.tracking.problems import Onset
from farm.model.run.software import runtime_title

__all__ = ["changes_at", "changes_text"]

# The fields that name a change of library, best first. A Python distribution comes after them.
_LIBRARY_FIELDS = {
    "commit": "commit",
    "image": "image",
    "library_package": "library",
    "library_version": "library",
    "packages": "packages",
}
_NAMES = {
    **_LIBRARY_FIELDS,
    **{"driver_version": "driver", "libcuda_path": "libcuda", "cupy_version": "CuPy"},
    **{"python_version": "Python", "core_type": "CPU kernels"},
    **{"library_build_id": "library build", "library_name": "library"},
}
# These differ on most nights, so they are named only if nothing else does.
_ROUTINE = {"device": "another device", "seed": "another seed"}

_HASH_FIELDS, _HASH_DIGITS = ("commit", "image", "library_build_id"), 12


def changes_at(onset: Onset) -> list[Difference] | None:
    """Return how the fingerprints changed at an onset, or None if nothing came before it."""
    if not (onset.before and onset.after):
        return None
    return differences(_fingerprints(onset.before), _fingerprints(onset.after))


def changes_text(changes: Iterable[Difference]) -> str:
    """Return one phrase per thing that changed, such as `driver 580.65 → 590.48`."""
    by_aspect: dict[tuple[str, str], list[Difference]] = {}
    for each in changes:
        by_aspect.setdefault((each.sku, each.aspect), []).append(each)
    phrases = [_phrase(each) for (_, aspect), each in by_aspect.items() if aspect not in _ROUTINE]
    routine = [text for name, text in _ROUTINE.items() if name in {key[1] for key in by_aspect}]
    if phrases:
        return "; ".join(dict.fromkeys(phrases))
    return f"no software ({' and '.join(routine)})" if routine else "no software or hardware"


def _phrase(changes: Sequence[Difference]) -> str:
    """Describe the most telling of the differences in one aspect."""

    def rank(change: Difference) -> tuple[int, bool]:
        fields = list(_LIBRARY_FIELDS)
        position = fields.index(change.field) if change.field in fields else len(fields)
        return position, change.field in FINGERPRINT_COLUMNS

    change = min(changes, key=rank)
    name = change.aspect if change.field in FINGERPRINT_COLUMNS else change.field
    old, new = change.base, change.candidate
    if change.field in _HASH_FIELDS:
        old, new = map(_short_hashes, (old, new))
    package, is_pin, _ = old.partition("==")
    if is_pin and new.startswith(f"{package}==") and "," not in old + new:
        return f"{package} {old.partition('==')[2]} → {new.partition('==')[2]}"
    if change.field == "cuda_runtime_version":
        return f"{runtime_title(old)} → {new.removeprefix('HIP ')}"
    return f"{_NAMES.get(change.field, name)} {old} → {new}"


def _short_hashes(hashes: str) -> str:
    return ", ".join(x.removeprefix("sha256:")[:_HASH_DIGITS] for x in hashes.split(", "))


def _fingerprints(stack: RunStack) -> pd.DataFrame:
    run = stack.run
    columns = (
        each.columns() | {"seed": run.settings.seed}
        for each in run.fingerprints
        if (each.environment, each.device.device_name, each.device.driver_version) == stack.key[1:]
    )
    return pd.DataFrame(columns, columns=list(FINGERPRINT_COLUMNS))
