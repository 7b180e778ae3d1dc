"""The options that several commands share."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

from farm.model.errors import UserError
from farm.model.text import quoted
from farm.spec.values import mask

__all__ = [
    "Address",
    "CpuWorkers",
    "IncludeDisabled",
    "InstanceIndex",
    "JobPath",
    "Keywords",
    "ListFormat",
    "ManyRuns",
    "ParamMask",
    "ReportFormat",
    "Selector",
    "StorePath",
    "parse_labels",
    "parse_mask",
    "parse_option",
    "replay_command",
]

_T = TypeVar("_T")

JobPath = Annotated[Path, typer.Argument(metavar="JOB", help="A job file (TOML).")]
StorePath = Annotated[
    str | None,
    typer.Option("--store", metavar="DIR|URL", help="Default: $FARM_STORE, else ./farm-results."),
]
Address = Annotated[
    str | None,
    typer.Option(
        "--address", metavar="RAY", help="A cluster: HOST:PORT, or auto. Default: a private one."
    ),
]
CpuWorkers = Annotated[
    int | None,
    typer.Option(
        "--cpu-workers", metavar="N", min=1, max=1024, help="Test the CPU, with N workers."
    ),
]
ParamMask = Annotated[
    str | None,
    typer.Option(
        "--param-mask",
        metavar="MASK",
        help="Bit i keeps each suite's i-th shape. Decimal, 0x hex or leading-0 octal.",
    ),
]
Keywords = Annotated[
    str | None,
    typer.Option(
        "-k", metavar="WORDS", help='Keep the cases whose suite/name has these: "bf16 and not TN".'
    ),
]
InstanceIndex = Annotated[
    int | None,
    typer.Option(
        "--instance-index", metavar="N", help="Run this instance of each case, or with -1 all."
    ),
]
IncludeDisabled = Annotated[
    bool, typer.Option("--include-disabled", help="Also run the suites that are not enabled.")
]
Selector = Annotated[
    str,
    typer.Argument(
        metavar="SELECTOR", help="A run id, latest, latest~N, or key=value pairs with commas."
    ),
]
ManyRuns = Annotated[
    str | None,
    typer.Argument(metavar="SELECTOR", help="Default: the runs of the latest run's job."),
]
ListFormat = Annotated[Literal["table", "json"], typer.Option("--format")]
ReportFormat = Annotated[Literal["table", "json", "markdown", "junit"], typer.Option("--format")]


def parse_option(option: str, parse: Callable[[str], _T], text: str | None) -> _T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise UserError(f"{option}: {error}") from None


def parse_mask(text: str | None) -> int | None:
    return parse_option("--param-mask", mask, text)


def parse_labels(pairs: list[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, is_pair, value = pair.partition("=")
        if not is_pair or key in labels:
            raise UserError(f"the label {quoted(pair)}: write KEY=VALUE, and each key once")
        labels[key] = value
    return labels


def replay_command(
    store: str | None, address: str | None, case_id: str, run_id: str, environment: str
) -> str:
    options = {
        "--run": run_id,
        "--environment": environment,
        "--store": store,
        "--address": address,
    }
    words = (word for option, value in options.items() if value for word in (option, value))
    return shlex.join(["farm", "replay", case_id, *words])
