"""Checks the deployment files with their usual linters."""

import copy
import os
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.support.tools import program

INFRA = Path(__file__).parents[1] / "infra"

KUBERNETES = "1.35"


@pytest.mark.parametrize(
    "linter, files",
    [
        ("hadolint", ["Dockerfile"]),
        ("shellcheck", ["install.sh", "slurm.sbatch", "../.ci/run"]),
        ("shellcheck", ["../dashboards/example/record.sh"]),
        ("actionlint", ["github/release-gate.yml"]),
        # actionlint knows only the labels of GitHub's own runners.
        ('actionlint -ignore label."gpu".is.unknown', ["github/pull-request.yml"]),
        ("yamllint --strict", ["kubernetes", "github"]),
        ("systemd-analyze verify", sorted((INFRA / "systemd").iterdir())),
    ],
)
def test_a_linter_reports_no_problems(linter, files):
    name, *options = linter.split()
    command = [program(name), *options, *(INFRA / file for file in files)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=INFRA)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_cron_job_and_the_pods_match_the_kubernetes_schemas():
    """The schema of the RayCluster itself comes with KubeRay, and is not checked here."""
    cluster, schedule, alerts = (
        yaml.safe_load((INFRA / "kubernetes" / name).read_text())
        for name in ("cluster.yaml", "nightly.yaml", "status.yaml")
    )
    kubernetes_validate.validate(schedule, KUBERNETES, strict=True)
    kubernetes_validate.validate(alerts, KUBERNETES, strict=True)
    groups = cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]
    for group in groups:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}}
        kubernetes_validate.validate(
            pod | copy.deepcopy(group["template"]), KUBERNETES, strict=True
        )

    (submitter,) = schedule["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    images = {group["template"]["spec"]["containers"][0]["image"] for group in groups}
    assert images == {submitter["image"]}
    (token,) = (each for each in submitter["env"] if each["name"] == "RAY_AUTH_TOKEN")
    secret = token["valueFrom"]["secretKeyRef"]["name"]
    assert cluster["spec"]["authOptions"] == {"mode": "token", "secretName": secret}


@pytest.mark.parametrize(
    "gpus, extra",
    [
        (["580.65.06, 9.0"], "cuda13"),
        (["590.44, 12.0", "590.44, 7.5"], "cuda13"),
        (["580.65.06, 9.0", "580.65.06, 7.0"], "cuda12"),
        (["535.230.02, 8.0"], "cuda12"),
        (["GPU: 0"], "rocm7"),
    ],
)
def test_the_installer_chooses_the_extra_that_every_gpu_supports(tmp_path, gpus, extra):
    listing = "\n".join(f"echo {x}" for x in gpus)
    scripts = {"nvidia-smi": "false", "amd-smi" if extra == "rocm7" else "nvidia-smi": listing}
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    # With `true` as its Python, the script makes no virtual environment, and so installs nothing.
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": "true"}
    command = [INFRA / "install.sh", tmp_path / "venv"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.stderr.startswith(f"Installing gemm-farm[{extra}] ")
