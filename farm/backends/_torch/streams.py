"""Makes PyTorch and Triton launch a call on another stream than the usual one."""

import sys
from dataclasses import replace

from farm.model.backend import Call

__all__ = ["on_torch_stream"]


def on_torch_stream(call: Call, stream: int) -> Call:
    """Return the call with `stream` as PyTorch's current stream during its launch.

    The call is unchanged if `stream` is 0, or if the process has not imported PyTorch.
    """
    torch = sys.modules.get("torch")
    if not (stream and torch):
        return call
    external = torch.cuda.ExternalStream(stream)

    def launch() -> None:
        with torch.cuda.stream(external):
            call.launch()

    return replace(call, launch=launch)
