"""Registers the commands of `farm`, and turns errors into exit codes."""

import errno
import signal
import sys
import traceback
from contextlib import suppress
from io import TextIOWrapper
from typing import Annotated, NoReturn, TextIO, cast

import typer

from farm import __version__
from farm.cli.commands import (
    bisect,
    compare,
    dashboard,
    detached,
    devices,
    doctor,
    fleet,
    history,
    hunt,
    import_,
    init,
    known_issues,
    label,
    plan,
    qualify,
    replay,
    results,
    runs,
    status,
    submit,
    tune,
)
from farm.model.errors import ExitCode, Incomplete, UserError

__all__ = ["app", "main"]

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    help="Verify and time GEMM libraries on a fleet of GPUs.",
    epilog="Example: farm init && farm submit smoke.toml && farm dashboard",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# `farm --help` lists the commands in this order.
_JOB_COMMANDS = init, import_, plan, submit, tune, hunt, replay, bisect
_STORE_COMMANDS = status, known_issues, results, compare, qualify, history, fleet, dashboard
for module in (*_JOB_COMMANDS, *_STORE_COMMANDS, devices, doctor):
    _name = module.__name__.rpartition(".")[2].rstrip("_").replace("_", "-")
    app.command(_name, epilog=f"Example: {module.EXAMPLE}")(module.command)
app.command("detached", hidden=True)(detached.command)
_runs = typer.Typer(rich_markup_mode=None)
_runs.callback(invoke_without_command=True, epilog=f"Example: {runs.EXAMPLE}")(runs.command)
_runs.command("label", epilog=f"Example: {label.EXAMPLE}")(label.command)
app.add_typer(_runs, name="runs")


def _print_version(requested: bool) -> None:
    if requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`, and exit with its exit code."""
    # Treat a job scheduler's SIGTERM and a closed terminal's SIGHUP like Ctrl-C, so that the rows
    # are stored and no process is left behind.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        _run_command()
    except (UserError, Incomplete) as error:
        code = ExitCode.BAD_INPUT if isinstance(error, UserError) else ExitCode.INCOMPLETE
        _exit_with(f"error: {error}", code)
    except Exception:  # noqa: BLE001 (Python's own exit code, 1, would report a regression)
        _exit_with(traceback.format_exc().rstrip(), ExitCode.INCOMPLETE)


def _run_command() -> None:
    """Run the command and flush its output. Raises Incomplete if the disk is full."""
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        _discard_if_unwritable(sys.stdout)
        place = error.filename or "the output"
        raise Incomplete(f"cannot write {place}: {error.strerror}") from None


def _exit_with(message: str, code: ExitCode) -> NoReturn:
    with suppress(OSError):
        print(message, file=sys.stderr)
    _discard_if_unwritable(sys.stderr)
    sys.exit(code)


def _discard_if_unwritable(stream: TextIO) -> None:
    """Close a stream that cannot be flushed. Python would try again at exit, and exit with 120."""
    try:
        stream.flush()
    except OSError:
        with suppress(OSError):
            stream.close()
