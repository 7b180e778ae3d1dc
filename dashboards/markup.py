"""The templates, and how numbers and times are written in them."""

import re
from datetime import UTC, datetime
from math import floor, isfinite, log10

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dashboards.links import case_link, pair_key, pair_link, run_link
from farm.analysis.kernel_names import short_name
from farm.model.kinds import GEMM
from farm.model.text import counted

__all__ = ["brief", "templates"]


def templates() -> Environment:
    found = Environment(
        loader=PackageLoader("dashboards"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    found.filters |= {
        "amount": _amount,
        "breakable": _breakable,
        "brief": brief,
        "change": _change,
        "counted": counted,
        "numeric": "#{}".format,
        "short_kernel": short_name,
        "when": _when,
        "whole": "{:,}".format,
    }
    found.tests["known"] = lambda value: pd.notna([value])[0]
    found.globals |= {each.__name__: each for each in (case_link, pair_key, pair_link, run_link)}
    found.globals["GEMM"] = GEMM
    return found


def _amount(value: float | None) -> str:
    """Three digits, or all that come before the point."""
    if value is None or pd.isna(value):
        return ""
    if not (value and isfinite(value)) or abs(value) < 1e-4:
        return f"{value:.3g}"
    return f"{value:,.{max(0, 2 - floor(log10(abs(value))))}f}"


def _change(ratio: float | None) -> str:
    return "" if ratio is None or pd.isna(ratio) else f"{round(ratio - 1, 3) + 0.0:+.1%}"


def _when(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def brief(message: str) -> str:
    """Without the elements that a failure quotes, which the case's page lists."""
    return re.sub(r"[.;] \S+ -?\d+\] got \S+, expected [\w.+-]+", "", message)


def _breakable(text: str) -> Markup:
    """A kernel's name is one long word."""
    return Markup("_<wbr>").join(text.split("_"))
