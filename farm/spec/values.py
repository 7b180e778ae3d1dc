"""Parses the values of axes and other job keys, in all their common spellings.

Each parser returns the canonical value, or raises ValueError with a message for the user.
"""

import re
from collections.abc import Callable, Iterable, Mapping

from farm.model.axes import VIEWS
from farm.model.case import ALGO_KEYS, BURST, SUSTAINED
from farm.model.epilogues import EPILOGUES
from farm.model.groups import MAX_GROUPS
from farm.model.run.settings import NAMED_SETUPS
from farm.model.scaling import SCALINGS
from farm.model.text import is_one_line, quoted, unknown
from farm.spec.dtype_spellings import (
    ACCUMULATOR_TYPES,
    DTYPES,
    INPUT_ONLY_TYPES,
    UNSUPPORTED_TYPES,
    WEIGHT_ONLY_TYPES,
)

__all__ = [
    "LARGEST_DIMENSION",
    "LARGEST_STRIDE",
    "SPELLINGS",
    "algo",
    "api",
    "b_dtype",
    "batch_mode",
    "boolean",
    "c_input",
    "choice",
    "compile_mode",
    "complex_scalar",
    "compute",
    "dtype",
    "epilogue",
    "fraction",
    "group_layout",
    "group_sizes",
    "init",
    "integer",
    "invariant",
    "layout",
    "load",
    "mask",
    "name",
    "out_dtype",
    "pointer_mode",
    "ragged",
    "routing",
    "scalar",
    "scale",
    "scale_group",
    "scaling",
    "setups",
    "shape",
    "threshold",
    "transpose",
    "view",
    "weight",
    "workspace",
]

# BLAS and cuBLAS take 32-bit dimensions.
LARGEST_DIMENSION = 2**31 - 1
# Far beyond any device's memory.
LARGEST_STRIDE = 1 << 40

# With scalars in this range, results stay far from overflow and underflow in every format but f16.
_SCALAR_RANGE = 1e-20, 1e20

# With a scale outside this range, the 8-bit operands that keep the result in range would be zero.
_SCALE_RANGE = 2.0**-14, 64.0

_SCALE_GROUP_RANGE = 16, 1 << 16

_MAX_WORKSPACE_BYTES = 1 << 40
_MAX_NAME_LENGTH = 100
# More replicates than this do not improve precision.
_MAX_REPLICATES = 100

_UNITS = {"": 1, "b": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}


def choice(
    what: str, spellings: Mapping[str, Iterable[str]], refused: Mapping[str, str] | None = None
) -> Callable[[object], str]:
    """Return a case-insensitive parser for a fixed set of names.

    `spellings` maps each name to its other spellings. `what` names the value in error messages.
    `refused` has the message for each known name that is not allowed.
    """
    canonical = {each: name for name, others in spellings.items() for each in (name, *others)}
    lowered = {spelling.lower(): name for spelling, name in canonical.items()}

    def parse(value: object) -> str:
        if isinstance(value, str) and (found := lowered.get(value.strip().lower())):
            return found
        if refused and (message := refused.get(str(value).strip().lower())):
            raise ValueError(message)
        raise ValueError(unknown(what, value, canonical))

    return parse


def _refusals(spellings: Mapping[str, Iterable[str]], message: str) -> dict[str, str]:
    """Return `message` for each of these spellings, with the spelling in place of {}."""
    return {
        each: message.format(each) for name, rest in spellings.items() for each in (name, *rest)
    }


_REFUSED_TYPES = {
    "tf32": 'tf32 is a compute type; write dtype = "f32" and compute = "tf32"',
    **{name: f"the type {name} is not supported" for name in UNSUPPORTED_TYPES},
}
dtype = choice(
    "dtype",
    DTYPES | INPUT_ONLY_TYPES,
    _REFUSED_TYPES
    | _refusals(
        WEIGHT_ONLY_TYPES, '{} is only for weights; write dtype = "bf16" and b_dtype = "i4"'
    )
    | _refusals(ACCUMULATOR_TYPES, "{} is supported only as out_dtype"),
)
b_dtype = choice("dtype", DTYPES | INPUT_ONLY_TYPES | WEIGHT_ONLY_TYPES, _REFUSED_TYPES)
out_dtype = choice(
    "dtype",
    DTYPES | ACCUMULATOR_TYPES,
    _REFUSED_TYPES
    | _refusals(INPUT_ONLY_TYPES | WEIGHT_ONLY_TYPES, "an output in {} is not supported"),
)
compute = choice(
    "compute type",
    {"tf32": (), **{n: DTYPES[n] for n in ("f32", "f16", "f64")}, **ACCUMULATOR_TYPES},
)
transpose = choice("transpose", {a + b: () for a in "NTC" for b in "NTC"})
batch_mode = choice(
    "batch_mode", {"strided": ("stride",), "pointers": ("pointer", "pointer_array", "array")}
)
pointer_mode = choice("pointer_mode", {"host": (), "device": ()})
epilogue = choice(
    "epilogue",
    dict.fromkeys(EPILOGUES, ())
    | {
        **{
            "none": ("default",),
            "bias_gelu_aux": ("gelu_aux_bias",),
            "bias_relu_aux": ("relu_aux_bias",),
        },
        **{"bgrad_a": ("bgrada",), "bgrad_b": ("bgradb",)},
        **{
            f"bias_{each}": (f"{each}_bias", f"bias+{each}", f"bias-{each}")
            for each in ("relu", "gelu")
        },
    },
)
scaling = choice(
    "scaling",
    dict.fromkeys(SCALINGS, ())
    | {"tensor": ("tensorwise",), "row": ("rowwise", "channel"), "block": ("blockwise",)},
)
routing = choice("routing", dict.fromkeys(("even", "random", "skewed"), ()))
ragged = choice("size", dict.fromkeys("mnk", ()))
group_layout = choice("group layout", dict.fromkeys(("packed", "padded", "masked"), ()))
c_input = choice("c_input", {"in_place": ("in-place",), "separate": (), "broadcast": ()})
load = choice("load", dict.fromkeys((BURST, SUSTAINED), ()))
invariant = choice("size", dict.fromkeys(("none", "m", "n"), ()))
layout = choice(
    "layout",
    {
        "col": ("column", "col-major", "col_major", "column-major"),
        "row": ("row-major", "row_major"),
    },
)
init = choice("init", dict.fromkeys(("normal", "uniform", "zeros", "ones", "sequential"), ()))
api = choice(
    "api",
    {
        "auto": ("default",),
        **dict.fromkeys(("matmul", "linear", "addmm", "bmm", "baddbmm", "einsum"), ()),
        **{
            name: (f"_{name}",)
            for name in ("int_mm", "scaled_mm", "grouped_mm", "scaled_grouped_mm")
        },
    },
)
_compile_mode = choice(
    "compile mode", {"off": ("eager",), "default": (), "max-autotune": ("max_autotune",)}
)
view = choice("view", {"dense": (), "step": (), "batch_innermost": ("batch-innermost",)})


def compile_mode(value: object) -> str:
    """Parse a mode of `torch.compile`. `true` means "default", and `false` means "off"."""
    return _compile_mode(("default" if value else "off") if isinstance(value, bool) else value)


def boolean(value: object) -> bool:
    """Parse true or false, with or without quotes."""
    if (text := str(value).strip().lower()) not in ("true", "false"):
        raise ValueError(f"{quoted(value)} is neither true nor false")
    return text == "true"


def scale_group(value: object) -> int:
    """Parse the number of weights that share a scale."""
    size = integer(value, *_SCALE_GROUP_RANGE)
    if size.bit_count() > 1:
        raise ValueError(f"{size:,} is not a power of two")
    return size


def group_sizes(value: object) -> str:
    """Parse a list of sizes, or text such as "7,0,20". Return the text."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,30}(\s*,\s*[0-9]{1,30})*", value.strip()):
        value = list(map(int, value.split(",")))
    if not isinstance(value, list) or not value:
        raise ValueError(f"{quoted(value)} is not a list of sizes; write one such as [7, 0, 20]")
    if len(value) > MAX_GROUPS:
        raise ValueError(f"{len(value):,} groups are more than the limit of {MAX_GROUPS:,}")
    return ",".join(str(integer(size, minimum=0)) for size in value)


def integer(value: object, minimum: int = 1, maximum: int = LARGEST_DIMENSION) -> int:
    """Parse a whole number from `minimum` to `maximum`, inclusive."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise ValueError(f"{quoted(value)} is not a whole number")
    if not minimum <= value <= maximum:
        raise ValueError(f"{quoted(value)} is outside {minimum:,} to {maximum:,}")
    return value


def scalar(value: object) -> float:
    """Parse a real number that is 0 or has a magnitude within `_SCALAR_RANGE`."""
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise ValueError(f"{quoted(value)} is not a number")
    low, high = _SCALAR_RANGE
    if value and not low <= abs(value) <= high:
        raise ValueError(
            f"{quoted(value)} is neither 0 nor between {low:g} and {high:g} in magnitude"
        )
    # Adding 0.0 turns -0.0 into 0.0, so that both give the same case.
    return value + 0.0


def complex_scalar(value: object) -> complex:
    """Parse a number, or text such as "1-0.5j". Return a float if the imaginary part is 0."""
    if not isinstance(value, str):
        return scalar(value)
    text = value.replace(" ", "").lower().replace("i", "j")
    try:
        number = complex(text if "j" in text else "")
    except ValueError:
        raise ValueError(f'{quoted(value)} is not a number; write 0.5 or "1-0.5j"') from None
    real, imaginary = scalar(number.real), scalar(number.imag)
    return complex(real, imaginary) if imaginary else real


def scale(value: object) -> float:
    """Parse the scale of an 8-bit float matrix."""
    low, high = _SCALE_RANGE
    if not low <= scalar(value) <= high:
        raise ValueError(f"{quoted(value)} is not between {low:g} and {high:g}")
    return scalar(value)


def algo(value: object) -> str:
    """Parse an algorithm: `default`, `all` or -1, the index of an instance, or a configuration.

    A configuration is a table, or text such as `id=6 tile=2`.
    """
    if isinstance(value, dict) and "start" in value:
        raise ValueError('a range of instances is not supported; write a list, or "all"')
    if isinstance(value, dict):
        value = " ".join(f"{word}={number}" for word, number in value.items())
    text = str(value).strip().lower()
    if named := {"default": "default", "heuristic": "default", "-1": "all", "all": "all"}.get(text):
        return named
    if re.fullmatch(r"[0-9]{1,9}", text):
        return str(int(text))
    pairs = re.split(r"[\s,]+", re.sub(r"\s*=\s*", "=", text))
    if not all(re.fullmatch(r"[a-z_]+=[0-9]{1,9}", pair) for pair in pairs):
        raise ValueError(
            f'{quoted(value)} is not an algorithm; write "default", "all", an index from 0, or a '
            'configuration such as "id=66 tile=23"'
        )
    numbers = {word: int(number) for word, number in (pair.split("=") for pair in pairs)}
    if unknown_words := [word for word in numbers if word not in ALGO_KEYS]:
        raise ValueError(unknown("attribute", unknown_words[0], ALGO_KEYS))
    if "id" not in numbers or len(numbers) < len(pairs):
        raise ValueError(f"{quoted(value)}: a configuration needs an id, and may not repeat a name")
    return " ".join(f"{word}={numbers[word]}" for word in ALGO_KEYS if word in numbers)


def _parse_fraction(value: object) -> float:
    """Parse "2%" or 0.02. A plain 2 is rejected, because it could mean 2% or 200%."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+|\de-\d+)\s*(%?)", str(value).strip())
    if not found or (not found[2] and float(found[1]) >= 1):
        raise ValueError(f'{quoted(value)} is not a percentage or a fraction; write "2%", or 0.02')
    return float(found[1]) / (100 if found[2] else 1)


def fraction(value: object) -> float:
    """Parse a fraction from 0 to 100%."""
    if _parse_fraction(value) > 1:
        raise ValueError(f"{quoted(value)} is above 100%")
    return _parse_fraction(value)


def threshold(value: object) -> float:
    """Parse a relative threshold, which must be above 0."""
    if not _parse_fraction(value):
        raise ValueError("a threshold must be above 0, because no two times are exactly equal")
    return _parse_fraction(value)


def weight(value: object) -> float:
    """Parse a weight, which must be above 0."""
    if scalar(value) <= 0:
        raise ValueError(f"{quoted(value)} is not above 0")
    return scalar(value)


def shape(value: object) -> tuple[int, int, int]:
    """Parse `[m, n, k]` or "MxNxK"."""
    parts = value
    if isinstance(value, str):
        found = re.fullmatch(r"\s*[xX×*,]\s*".join([r"(-?\d{1,30})"] * 3), value.strip())
        parts = [int(size) for size in found.groups()] if found else None
    if not isinstance(parts, list) or len(parts) != 3:
        raise ValueError(
            f'{quoted(value)} is not a shape; write [m, n, k] or "MxNxK", or for a contraction '
            '"G; M; N; K"'
        )
    try:
        m, n, k = map(integer, parts)
    except ValueError as error:
        raise ValueError(f"in {quoted(value)}, {error}") from None
    return m, n, k


def workspace(value: object) -> int:
    """Parse a workspace size such as "32MiB", and return it in bytes."""
    if not isinstance(value, str):
        return integer(value, 0, _MAX_WORKSPACE_BYTES)
    text = value.strip().lower()
    if text == "none":
        return 0
    found = re.fullmatch(r"(\d{1,30})\s*([a-z]*)", text)
    if not found or found[2] not in _UNITS:
        raise ValueError(
            f'{quoted(value)} is not a size; write bytes, "none", or KiB, MiB or GiB, as in "32MiB"'
        )
    return integer(int(found[1]) * _UNITS[found[2]], 0, _MAX_WORKSPACE_BYTES)


def setups(value: object) -> int:
    """Parse the number of replicates: "fast", "precise" or a whole number."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,30}", value.strip()):
        value = int(value)
    if not isinstance(value, str):
        return integer(value, 1, _MAX_REPLICATES)
    if (count := NAMED_SETUPS.get(value.strip().lower())) is None:
        raise ValueError(f'{quoted(value)} is not "fast", "precise" or a whole number')
    return count


def mask(value: object) -> int:
    """Parse a bit mask written as in C: decimal, hexadecimal with 0x, or octal with a leading 0."""
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    text = value.strip().lower() if isinstance(value, str) else ""
    for pattern, base in (("0x[0-9a-f]+", 16), ("0b[01]+", 2), ("0o?[0-7]*", 8), (r"[1-9]\d*", 10)):
        if re.fullmatch(pattern, text) and text != "0o":
            return int(text, base)
    raise ValueError(
        f"{quoted(value)} is not a mask; write it in decimal (10), hexadecimal (0xa) or octal (012)"
    )


def name(value: object) -> str:
    """Parse a name, such as that of a job, a suite or an environment."""
    if not isinstance(value, str) or not value.strip() or not is_one_line(value):
        raise ValueError(f"{quoted(value)} is not a name; write printable text on one line")
    if len(value) > _MAX_NAME_LENGTH:
        raise ValueError(f"a name may have at most {_MAX_NAME_LENGTH} characters")
    return value


# The parsers of the axes for which selectors accept the same spellings as job files.
SPELLINGS: dict[str, Callable[[str], object]] = {
    **{"dtype": dtype, "out_dtype": out_dtype, "compute": compute, "algo": algo},
    **{"batch_mode": batch_mode, "pointer_mode": pointer_mode, "epilogue": epilogue},
    **{"transpose": transpose, "layout": layout, "workspace": workspace},
    **{"api": api, "compile": compile_mode, **dict.fromkeys(VIEWS, view)},
    **{"scaling": scaling, "group_layout": group_layout, "c_input": c_input},
}
