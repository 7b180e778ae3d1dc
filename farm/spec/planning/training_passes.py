"""Derives the GEMMs of the training passes (forward, dgrad, wgrad) from the forward product."""

from farm.spec import values

__all__ = ["pass_geometry", "pass_name"]

pass_name = values.choice("pass", {"forward": ("fwd", "fprop"), "dgrad": (), "wgrad": ()})

# For each transpose of the forward product: the transpose of each pass, and which sizes of the
# forward product become the pass's m, n and k. dgrad computes the gradient of B, which holds a
# layer's activations. wgrad computes the gradient of A.
_PASSES = {
    "TN": {"forward": ("TN", "mnk"), "dgrad": ("NN", "knm"), "wgrad": ("NT", "kmn")},
    "NN": {"forward": ("NN", "mnk"), "dgrad": ("TN", "knm"), "wgrad": ("NT", "mkn")},
}


def pass_geometry(name: str, forward: str | None) -> tuple[str, tuple[int, ...]]:
    """Return a pass's transpose, and the positions of its m, n and k in the shape as written.

    `forward` is the transpose of the forward product. If it is None, the shape describes a layer:
    tokens, outputs and inputs.
    """
    transpose, sizes = _PASSES[forward or "TN"][name]
    return transpose, tuple(("mnk" if forward else "nmk").index(size) for size in sizes)
