"""Builds local wheels, and git repositories."""

import os
import subprocess
import zipfile


def write_wheel(folder, version, library):
    """Write a wheel that poses as scipy-openblas32, with `library` as its shared library."""
    files = {f"scipy_openblas32/lib/{library.name}": library.read_bytes()}
    write_package(folder, "scipy-openblas32", version, files)


def write_package(folder, name, version, files, requires=()):
    """Write a wheel with these files, given as contents by path, to `folder`."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += (f"Requires-Dist: {each}" for each in requires)
    members = files | {
        f"{stem}.dist-info/METADATA": "\n".join(metadata) + "\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    members[f"{stem}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in members)
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, contents in members.items():
            wheel.writestr(path, contents)
    return wheel.filename


def git(repository, *arguments):
    """Run git without the user's configuration, and return its output."""
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    variables = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", *author, "-C", repository, *arguments]
    return subprocess.check_output(command, text=True, env=variables).strip()


def commit(repository, files):
    """Write the files to the repository, which is created if necessary, and return their commit."""
    if not repository.exists():
        repository.mkdir()
        git(repository, "init", "--quiet", "--initial-branch=main")
    for path, text in files.items():
        (repository / path).parent.mkdir(exist_ok=True)
        (repository / path).write_text(text)
    git(repository, "add", ".")
    git(repository, "commit", "--quiet", "--allow-empty", "--message=A change")
    return git(repository, "rev-parse", "HEAD")
