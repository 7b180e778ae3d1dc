"""Tests environments with an image: in Apptainer for real, and Docker's command line in a mock."""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from farm.model.case import Entry
from farm.model.errors import UserError
from farm.model.platforms import CUDA, HIP
from farm.model.run.packages import Package
from farm.model.run.settings import Environment, Settings
from farm.spec.own_kernels import build_bundle
from farm.spec.tables.environments import EnvironmentTable
from farm.worker.containers.digest import digest_of_image
from farm.worker.containers.runtimes import Apptainer, Docker, Mount, Podman
from farm.worker.worker import Worker
from tests.support.benches import make_case
from tests.support.commands import processes_with, wait_until
from tests.support.images import build_root
from tests.support.tools import program
from tests.support.wheels import write_package

KERNEL = """
import os, signal, time

def gemm(a, b, c, m):
    if m == 2:
        os.kill(os.getpid(), signal.SIGSEGV)
    if m == 3:
        os.fork()
        time.sleep(600)
    if m == 4:
        raise RuntimeError(os.environ.get("OF_THE_NODE", "") + os.environ["SECRET"][::-1])
    c[...] = a @ b
"""

# Like Docker's daemon, it starts the process outside the client's process group, and without the
# client's descriptors and variables.
DOCKER = """
import subprocess, sys

_, command, *arguments = sys.argv
if command != "run":
    sys.exit("manifest unknown" if "missing" in arguments[-1] else print("sha256:" + "ab" * 32))
program = arguments[arguments.index("ab" * 32) - 1].removeprefix("--entrypoint=")
rest = arguments[arguments.index("ab" * 32) + 1 :]
sys.exit(subprocess.run([program, *rest], env={}, start_new_session=True).returncode)
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    program("apptainer")
    folder = build_root(tmp_path_factory.mktemp("image"))
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def mock_docker(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text(f"#!{sys.executable}\n{DOCKER}")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return {"image": "team/image:1", "python": sys.executable, "runtime": "docker"}


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_CACHE", str(tmp_path / "a cache, too"))
    (tmp_path / "k.py").write_text(KERNEL)
    workers = []

    def make(backend="k.py:gemm", timeout_s=600, **keys):
        bundle = build_bundle(tmp_path / "job.toml", ["k.py:gemm"], ())
        settings = Settings(setups=1, timeout_s=timeout_s)
        worker = Worker([Environment(**keys)], settings, (backend,), 0, 1, "cpu", bundle)
        workers.append(worker)
        worker.install()
        worker.start()
        return worker, lambda m: worker.run([Entry("s", make_case((m, 4, 3), backend=backend))])[0]

    yield make
    for worker in workers:
        worker.stop()


@pytest.fixture(params=["apptainer", "docker"])
def image(request):
    if request.param == "docker":
        return request.getfixturevalue("mock_docker")
    return {"image": str(request.getfixturevalue("root"))}


def test_crashes_and_hangs_are_handled_and_no_process_is_left(start, image, monkeypatch):
    monkeypatch.setenv("OF_THE_NODE", "leaked")
    monkeypatch.setenv("APPTAINERENV_OF_THE_NODE", "leaked")
    marker = uuid.uuid4().hex
    worker, run = start(**image, timeout_s=2, env={"MARKER": marker, "SECRET": "$(id) 'a b"})
    assert "was killed by SIGSEGV" in run(2).failure.message
    assert "RuntimeError: b a' )di($" in run(4).failure.message
    assert run(3).failure.status == "timeout"
    wait_until(lambda: not processes_with(marker))
    result = run(5)
    assert result.timing.time_us > 0 and result.fingerprint.image.startswith("sha256:")
    assert processes_with(marker)
    worker.stop()
    assert not processes_with(marker)


def test_a_hung_container_ends_when_its_worker_is_killed(image, tmp_path):
    marker = uuid.uuid4().hex
    source = f"""
from farm.model.run.settings import Environment, Settings
from farm.worker.worker import Worker
environment = Environment(**{image!r}, env={{"MARKER": {marker!r}}})
worker = Worker([environment], Settings(), ("blas",), 0, 1)
worker.install(), worker.start(), print(flush=True), input()
"""
    variables = os.environ | {"FARM_CACHE": str(tmp_path / "cache")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], env=variables, **pipes) as owner:
        assert owner.stdout.readline()
        (measuring,) = processes_with(marker)
        os.kill(measuring, signal.SIGSTOP)
        owner.kill()
    wait_until(lambda: not processes_with(marker))


def test_a_sif_file_runs_with_packages_on_top_of_its_own(start, root, tmp_path, monkeypatch):
    # Apptainer cannot unpack into a path with a comma.
    monkeypatch.setenv("FARM_CACHE", str(tmp_path / "a cache"))
    sif, wheels = tmp_path / "image.sif", tmp_path / "wheels"
    fast = "--mksquashfs-args=-noI -noD -noF"
    subprocess.run(["apptainer", "--quiet", "build", fast, sif, root], check=True)
    wheels.mkdir()
    # The image has NumPy, and the folder has no wheel of it. Only the node has pytest.
    source = "import importlib.util\nassert not importlib.util.find_spec('pytest')\n" + KERNEL
    write_package(wheels, "mykern", "1.0", {"mykern.py": source}, ["numpy"])
    packages = (Package("mykern", "1.0"),)
    environment = Environment(image=str(sif), packages=packages, wheels=str(wheels))
    bundle = build_bundle(tmp_path / "job.toml", ["mykern:gemm"], (), needs_copies=False)
    worker = Worker([environment], Settings(setups=1), ("mykern:gemm",), 0, 1, "cpu", bundle)
    worker.install()
    worker.start()
    (result,) = worker.run([Entry("s", make_case(backend="mykern:gemm"))])
    worker.stop()
    assert result.failure is None and "mykern==1.0" in result.fingerprint.distributions
    expected = subprocess.check_output(["sha256sum", sif], text=True).split()[0]
    assert result.fingerprint.image == f"sha256:{expected}"
    sif.write_text("not an image")
    with pytest.raises(UserError, match="cannot be unpacked"):
        start(image=str(sif))
    shutil.rmtree(tmp_path / "a cache")


def test_a_variable_of_the_node_does_not_choose_the_interpreter(root, monkeypatch):
    monkeypatch.setenv("APPTAINERENV_PATH", "/nowhere")
    assert Apptainer(str(root)).interpreter("sha256:ab", "python3") == "/usr/bin/python3"


def test_an_image_that_cannot_run_says_why(start, root, mock_docker, tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"python9.*3\.11 or newer"):
        start(image=str(root), python="python9")
    with pytest.raises(UserError, match=r"none\.sif cannot be read: No such file"):
        start(image=str(tmp_path / "none.sif"))
    with pytest.raises(UserError, match="docker cannot get missing: manifest unknown"):
        start(image="missing")
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(UserError, match=r"needs docker or podman on the PATH.*\./rootfs"):
        start(image="rootfs")


def test_the_digest_of_a_folder_depends_only_on_its_contents(tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_CACHE", str(tmp_path / "cache"))
    (first := tmp_path / "first").mkdir()
    (first / "library").write_text("1")
    (first / "link").symlink_to("/nowhere")
    copy = shutil.copytree(first, tmp_path / "copy", symlinks=True, copy_function=shutil.copy)
    assert digest_of_image(first) == digest_of_image(copy)
    (copy / "library").write_text("22")
    assert digest_of_image(first) != digest_of_image(copy)


@pytest.mark.parametrize(
    ("runtime", "platform", "gpu_option"),
    [
        *((Apptainer, CUDA, "--nv"), (Docker, CUDA, "--gpus=all")),
        *((Podman, CUDA, "--device=nvidia.com/gpu=all"), (Docker, HIP, "--device=/dev/kfd")),
        (Podman, HIP, "--group-add=keep-groups"),
    ],
)
def test_a_command_line_has_the_gpu_and_no_secret(runtime, platform, gpu_option, tmp_path):
    arguments = "sha256:ab", ["python3", "-V"], [Mount(tmp_path / "a,b")]
    line, variables = runtime("image").command(*arguments, platform, {"UV_INDEX": "a secret"})
    assert gpu_option in line and gpu_option not in runtime("image").command(*arguments)[0]
    assert "a secret" in variables.values() and "a secret" not in " ".join(line)
    assert f'--mount=type=bind,"source={tmp_path}/a,b","destination={tmp_path}/a,b",ro' in line


@pytest.mark.parametrize(
    ("keys", "image"),
    [
        ({"image": "release.SIF"}, "/jobs/release.SIF"),
        ({"image": "./rootfs"}, "/jobs/rootfs"),
        ({"image": "rootfs", "runtime": "apptainer"}, "/jobs/rootfs"),
        ({"image": "team/pytorch:25.10"}, "team/pytorch:25.10"),
    ],
)
def test_only_the_image_is_relative_to_the_job(keys, image):
    table = EnvironmentTable(**keys, python="bin/python", libraries=["libblas.so"])
    found = table.environment("e", Path("/jobs/job.toml"))
    assert (found.image, found.python, found.libraries) == (image, "bin/python", ("libblas.so",))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"image": "docker://ubuntu"}, "is a URL"),
        ({"image": "--privileged"}, "not the path or the name"),
        ({"image": "a.sif", "runtime": "docker"}, "not a path"),
        ({"runtime": "docker"}, "without image"),
        ({"image": "a.sif", "git": "."}, "cannot be combined"),
    ],
)
def test_a_bad_image_is_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        EnvironmentTable(**keys)
