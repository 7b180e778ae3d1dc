"""Builds the command that runs a measuring process under compute-sanitizer."""

from farm.devices.gpu import KERNEL_PREFIX

__all__ = ["sanitizer_command"]

# The sanitizer keeps this many bytes after each allocation invalid, so that an overrun does not
# land in the next one.
_PADDING_BYTES = 4096


def sanitizer_command(tool: str) -> list[str]:
    """Return the words to put in front of a command. gemm-farm's own kernels are not checked."""
    options = {
        "tool": tool,
        # End only the kernel that made the access, so that the device does not fault.
        "destroy-on-device-error": "kernel",
        "padding": _PADDING_BYTES,
        # Libraries probe for features with calls that they expect to fail.
        "report-api-errors": "no",
        "show-backtrace": "no",
        "demangle": "simple",
        "launch-timeout": 0,
        "kernel-name-exclude": f"kns={KERNEL_PREFIX}",
    }
    words = (word for name, value in options.items() for word in (f"--{name}", str(value)))
    return ["compute-sanitizer", *words]
