"""The GEMMs of training: from a forward product to those of its two gradients."""

from farm.spec import values

__all__ = ["pass_name", "turn"]

pass_name = values.choice("pass", {"forward": ("fwd", "fprop"), "dgrad": (), "wgrad": ()})

# By the forward product's transposes: each pass's own, and where its m, n and k come from.
# dgrad is the gradient of B, which in a layer holds the activations, and wgrad that of A.
_PASSES = {
    "TN": {"forward": ("TN", "mnk"), "dgrad": ("NN", "knm"), "wgrad": ("NT", "kmn")},
    "NN": {"forward": ("NN", "mnk"), "dgrad": ("TN", "knm"), "wgrad": ("NT", "mkn")},
}


def turn(name: str, forward: str | None) -> tuple[str, tuple[int, ...]]:
    """A pass's transposes, and the places in the written shape of its m, n and k.

    With no `forward` transposes, the shape is a layer's: tokens, outputs and inputs.
    """
    transpose, sizes = _PASSES[forward or "TN"][name]
    return transpose, tuple(("mnk" if forward else "nmk").index(size) for size in sizes)
