"""The faults that the CPU tests and the GPU tests both plant in a library."""

from farm.model.run.result import Check

PLACEMENTS = [{}, {"layout": "row", "transpose": "TN", "offset_c": 1}]

# Each entry has a fault, the axes of a case that exposes it, and the check that must report it.
FAULTS = [
    ("one_wrong", {}, Check.EXACT),
    ("drops_last_term", {}, Check.EXACT),
    ("ignores_alpha", {"alpha": 1.001}, Check.EXACT),
    ("reads_c", {}, Check.BETA_ZERO),
    ("reads_c", {"alpha": 0.0}, Check.BETA_ZERO),
    ("reads_ab", {"alpha": 0.0, "beta": 0.5}, Check.ALPHA_ZERO),
    ("unwritten", {}, Check.UNWRITTEN),
    ("unwritten", {"beta": 0.5}, Check.UNWRITTEN),
    ("last_column_unwritten", {}, Check.UNWRITTEN),
    ("past_end", {}, Check.OUT_OF_BOUNDS),
    ("past_end", {"pad": 3}, Check.OUT_OF_BOUNDS),
    ("before_start", {}, Check.OUT_OF_BOUNDS),
    ("padding", {"pad": 1}, Check.PADDING),
    ("changes_a", {}, Check.INPUT_CHANGED),
    ("nudges_a", {}, Check.INPUT_CHANGED),
    ("nudges_padding", {"pad": 1}, Check.PADDING),
    ("one_line_too_far", {"pad": 5000}, Check.OUT_OF_BOUNDS),
    ("changes_b", {}, Check.INPUT_CHANGED),
    ("overreads", {}, Check.OVERREAD),
]
