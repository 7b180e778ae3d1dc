"""Finds and checks out the commits of a git repository, which is a URL or a local directory."""

import os
import subprocess
from pathlib import Path

from farm.model.errors import UserError
from farm.model.text import on_one_line, quoted
from farm.worker.install.cache import cache_folder, key_of, locked

__all__ = ["check_out", "commits_between", "resolve"]


def resolve(repository: str, revision: str) -> str:
    """Return the commit that a branch, tag or other revision names now."""
    local = _local_copy(repository)

    def find(name: str) -> str:
        command = "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"
        return _git(local, *command, check=False)

    if not Path(repository).is_absolute():
        with locked(local):
            # A branch or tag can move, but a commit that is in the copy needs no network.
            if not (local.is_dir() and find(revision) == revision):
                _git(local.parent, "init", "--quiet", "--bare", str(local))
                refs = "+refs/*:refs/*", "+HEAD:refs/remote-head"
                _git(local, "fetch", "--quiet", "--prune", "--", repository, *refs)
                _git(local, "symbolic-ref", "HEAD", "refs/remote-head")
    # A checkout for CI often has a branch only as that of its remote.
    if not (commit := find(revision) or find(f"origin/{revision}")):
        raise UserError(f"{repository} has no revision {quoted(revision)}")
    return commit


def commits_between(repository: str, first: str, second: str) -> list[str]:
    """Return two resolved commits and those between them, oldest first. A merge is one step."""
    local = _local_copy(repository)
    for oldest, newest in ((first, second), (second, first)):
        if _git(local, "merge-base", oldest, newest, check=False) == oldest:
            span = f"{oldest}..{newest}"
            descendants = set(_git(local, "rev-list", "--ancestry-path", span).split())
            main_line = _git(local, "rev-list", "--first-parent", "--reverse", span).split()
            return [oldest, *(commit for commit in main_line if commit in descendants)]
    raise UserError(f"neither of the commits {first[:12]} and {second[:12]} comes from the other")


def check_out(repository: str, commit: str, folder: Path) -> None:
    """Create a working tree of a resolved commit, with its submodules."""
    source = str(_local_copy(repository))
    _git(folder.parent, "clone", "--quiet", "--no-checkout", "--", source, str(folder))
    _git(folder, "fetch", "--quiet", "--", source, commit)
    _git(folder, "checkout", "--quiet", "--detach", commit)
    # The URL of a submodule may be relative to that of the repository.
    _git(folder, "remote", "set-url", "origin", repository)
    _git(folder, "submodule", "update", "--quiet", "--init", "--recursive")


def _local_copy(repository: str) -> Path:
    """Return the git directory of a local repository, or that of the node's copy of a URL."""
    if Path(repository).is_absolute():
        return Path(_git(Path(repository), "rev-parse", "--absolute-git-dir"))
    return cache_folder("repositories") / key_of(repository)


def _git(folder: Path, *arguments: str, check: bool = True) -> str:
    """Run git in a folder, and return its output. Without `check`, a failure gives no output."""
    try:
        completed = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise UserError(f"git cannot be run: {error.strerror}") from None
    if check and completed.returncode:
        raise UserError(f"git {arguments[0]} failed: {on_one_line(completed.stderr)}")
    return "" if completed.returncode else completed.stdout.strip()
