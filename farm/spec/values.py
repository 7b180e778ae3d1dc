"""The values that axes take, in the spellings that people use. Parsers raise ValueError."""

import re
from collections.abc import Callable, Iterable, Mapping

from farm.model.case import ALGO_WORDS
from farm.model.run.settings import NAMED_SETUPS
from farm.model.text import is_one_line, quoted, unknown

__all__ = [
    "LARGEST_DIMENSION",
    "LARGEST_STRIDE",
    "SPELLINGS",
    "algo",
    "batch_mode",
    "choice",
    "complex_scalar",
    "compute",
    "dtype",
    "epilogue",
    "init",
    "integer",
    "layout",
    "mask",
    "name",
    "out_dtype",
    "part",
    "pointer_mode",
    "scalar",
    "scale",
    "setups",
    "shape",
    "threshold",
    "transpose",
    "weight",
    "workspace",
]

# BLAS and cuBLAS take 32-bit dimensions.
LARGEST_DIMENSION = 2**31 - 1
# Far beyond any device's memory.
LARGEST_STRIDE = 1 << 40

# Within these, no format's results come near its overflow or underflow unless it is f16.
_SCALAR_RANGE = 1e-20, 1e20

# Further from 1, the 8-bit operands that keep a result in range would be zeros.
_SCALE_RANGE = 2.0**-14, 64.0

_LARGEST_WORKSPACE = 1 << 40
_LONGEST_NAME = 100
# More than this sharpen nothing.
_MOST_SETUPS = 100

_UNITS = {"": 1, "b": 1, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}

_DTYPES = {
    "f32": ("fp32", "float32", "float", "single"),
    "f16": ("fp16", "float16", "half"),
    "bf16": ("bfloat16",),
    "f64": ("fp64", "float64", "double"),
    "c64": ("complex64", "cfloat"),
    "c128": ("complex128", "cdouble"),
    "i8": ("int8", "s8"),
    "e4m3": ("fp8", "f8", "fp8_e4m3", "fp8e4m3", "float8_e4m3", "float8_e4m3fn"),
    "e5m2": ("bf8", "fp8_e5m2", "fp8e5m2", "float8_e5m2"),
}
_SUMS = {"i32": ("int32", "s32")}


def choice(what: str, spellings: Mapping[str, Iterable[str]]) -> Callable[[object], str]:
    """A parser for one of some names, each with its other spellings, in any letter case."""
    spelled = {each: name for name, others in spellings.items() for each in (name, *others)}
    lowered = {spelling.lower(): name for spelling, name in spelled.items()}

    def parse(value: object) -> str:
        if isinstance(value, str) and (found := lowered.get(value.strip().lower())):
            return found
        raise ValueError(unknown(what, value, spelled))

    return parse


_stored_type = choice("dtype", _DTYPES)
_output_type = choice("dtype", _DTYPES | _SUMS)
compute = choice(
    "compute type", {"tf32": (), **{n: _DTYPES[n] for n in ("f32", "f16", "f64")}, **_SUMS}
)
transpose = choice("transpose", {a + b: () for a in "NTC" for b in "NTC"})
batch_mode = choice(
    "batch_mode", {"strided": ("stride",), "pointers": ("pointer", "pointer_array", "array")}
)
pointer_mode = choice("pointer_mode", {"host": (), "device": ()})
epilogue = choice(
    "epilogue",
    {
        **{"none": ("default",), "bias": (), "relu": (), "gelu": ()},
        **{
            f"bias_{each}": (f"{each}_bias", f"bias+{each}", f"bias-{each}")
            for each in ("relu", "gelu")
        },
    },
)
layout = choice(
    "layout",
    {
        "col": ("column", "col-major", "col_major", "column-major"),
        "row": ("row-major", "row_major"),
    },
)
init = choice("init", dict.fromkeys(("normal", "uniform", "zeros", "ones", "sequential"), ()))


def dtype(value: object) -> str:
    return _stored_type(_not_tf32(value))


def out_dtype(value: object) -> str:
    return _output_type(_not_tf32(value))


def _not_tf32(value: object) -> object:
    # The nearest spelling, f32, would quietly test something else.
    if str(value).strip().lower() == "tf32":
        raise ValueError('tf32 is a compute type; write dtype = "f32" and compute = "tf32"')
    return value


def integer(value: object, least: int = 1, most: int = LARGEST_DIMENSION) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise ValueError(f"{quoted(value)} is not a whole number")
    if not least <= value <= most:
        raise ValueError(f"{quoted(value)} is outside {least:,} to {most:,}")
    return value


def scalar(value: object) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise ValueError(f"{quoted(value)} is not a number")
    low, high = _SCALAR_RANGE
    if value and not low <= abs(value) <= high:
        raise ValueError(f"{quoted(value)} is neither 0 nor between {low:g} and {high:g} in size")
    # Adding 0 makes -0.0 into 0.0, which is the same case.
    return value + 0.0


def complex_scalar(value: object) -> complex:
    """A number, or text such as "1-0.5j". A float unless it has an imaginary part."""
    if not isinstance(value, str):
        return scalar(value)
    text = value.replace(" ", "").lower().replace("i", "j")
    try:
        number = complex(text if "j" in text else "")
    except ValueError:
        raise ValueError(f'{quoted(value)} is not a number, such as 0.5 or "1-0.5j"') from None
    real, imaginary = scalar(number.real), scalar(number.imag)
    return complex(real, imaginary) if imaginary else real


def scale(value: object) -> float:
    low, high = _SCALE_RANGE
    if not low <= scalar(value) <= high:
        raise ValueError(f"{quoted(value)} is not between {low:g} and {high:g}")
    return scalar(value)


def algo(value: object) -> str:
    """`default`, `all` or -1, an index, or a configuration: a table, or words such as `id=6`."""
    if isinstance(value, dict) and "start" in value:
        raise ValueError('there are no ranges of instances; write a list, or "all"')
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
            f'{quoted(value)} is no algorithm; write "default", "all", an index from 0, or a '
            'configuration such as "id=66 tile=23"'
        )
    numbers = {word: int(number) for word, number in (pair.split("=") for pair in pairs)}
    if strays := [word for word in numbers if word not in ALGO_WORDS]:
        raise ValueError(unknown("word", strays[0], ALGO_WORDS))
    if "id" not in numbers or len(numbers) < len(pairs):
        raise ValueError(f"{quoted(value)}: a configuration has an id, and each word once")
    return " ".join(f"{word}={numbers[word]}" for word in ALGO_WORDS if word in numbers)


def _share(value: object) -> float:
    """Written "2%" or 0.02. A bare 2 could mean either, and is refused."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+|\de-\d+)\s*(%?)", str(value).strip())
    if not found or (not found[2] and float(found[1]) >= 1):
        raise ValueError(f'{quoted(value)} is no share; write "2%", or 0.02')
    return float(found[1]) / (100 if found[2] else 1)


def part(value: object) -> float:
    if _share(value) > 1:
        raise ValueError(f"{quoted(value)} is above 100%")
    return _share(value)


def threshold(value: object) -> float:
    if not _share(value):
        raise ValueError("a threshold is above 0: no two times are the same")
    return _share(value)


def weight(value: object) -> float:
    if scalar(value) <= 0:
        raise ValueError(f"{quoted(value)} is not above 0")
    return scalar(value)


def shape(value: object) -> tuple[int, int, int]:
    parts = value
    if isinstance(value, str):
        found = re.fullmatch(r"\s*[xX×*,]\s*".join([r"(-?\d{1,30})"] * 3), value.strip())
        parts = [int(part) for part in found.groups()] if found else None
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
    if not isinstance(value, str):
        return integer(value, 0, _LARGEST_WORKSPACE)
    text = value.strip().lower()
    if text == "none":
        return 0
    found = re.fullmatch(r"(\d{1,30})\s*([a-z]*)", text)
    if not found or found[2] not in _UNITS:
        raise ValueError(
            f'{quoted(value)} is not a size; write bytes, "none", or KiB, MiB or GiB, as in "32MiB"'
        )
    return integer(int(found[1]) * _UNITS[found[2]], 0, _LARGEST_WORKSPACE)


def setups(value: object) -> int:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,30}", value.strip()):
        value = int(value)
    if not isinstance(value, str):
        return integer(value, 1, _MOST_SETUPS)
    if (count := NAMED_SETUPS.get(value.strip().lower())) is None:
        raise ValueError(f'{quoted(value)} is not "fast", "precise" or a whole number')
    return count


def mask(value: object) -> int:
    """Written as in C: decimal, 0x hexadecimal, or octal with a leading 0."""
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
    if not isinstance(value, str) or not value.strip() or not is_one_line(value):
        raise ValueError(f"{quoted(value)} is not a name; write printable text on one line")
    if len(value) > _LONGEST_NAME:
        raise ValueError(f"a name has at most {_LONGEST_NAME} characters")
    return value


# Selectors take these axes as job files do.
SPELLINGS: dict[str, Callable[[str], object]] = {
    **{"dtype": dtype, "out_dtype": out_dtype, "compute": compute, "algo": algo},
    **{"batch_mode": batch_mode, "pointer_mode": pointer_mode, "epilogue": epilogue},
    **{"transpose": transpose, "layout": layout, "workspace": workspace},
}
