"""Real Ray clusters: a raylet for each node, with CPUs that stand for SKUs."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.commands import FARM, farm_with_timeouts, processes_with, wait_until

RAY = [sys.executable, "-P", str(Path(__file__).with_name("offline_ray.py"))]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Cluster:
    """The head has no CPUs. With a `network`, each host has its own namespace and Ray folder."""

    def __init__(self, jobs=False, network=None, **variables):
        self.network = network
        ip = self._ip("head")
        self.folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
        self.address = f"{ip}:{free_port()}"
        self.jobs_address = f"http://{ip}:{free_port()}"
        self.variables = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1" if network else "0",
            "CUDA_VISIBLE_DEVICES": "",
            "RUNS_RAY_JOBS": "1" if jobs else "",
            **variables,
        }
        self.hosts, self.submitters = {}, []
        dashboard = f"--dashboard-host={ip}", f"--dashboard-port={self.jobs_address.split(':')[2]}"
        self._start(
            "head",
            *("--head", f"--port={self.address.split(':')[1]}", f"--temp-dir={self.folder}"),
            *("--num-cpus=0", "--no-monitor"),
            *(["--include-dashboard=true", *dashboard] if jobs else ["--include-dashboard=false"]),
        )
        self.await_nodes()

    def add(self, host, sku="Alpha", driver="1.0", cpus=1, **variables):
        """Returns at once; see `await_nodes`."""
        options = f"--address={self.address}", f"--num-cpus={cpus}"
        self._start(host, *options, FARM_CPU_SKU=sku, FARM_CPU_DRIVER=driver, **variables)

    def add_gpus(self, host, *options, **variables):
        """Add a node whose GPUs Ray counts itself, unless `options` give their number."""
        options = f"--address={self.address}", "--num-cpus=0", *options
        self._start(host, *options, gpus=None, CUDA_VISIBLE_DEVICES="0", **variables)

    def await_nodes(self):
        for host, process in self.hosts.items():
            log = self.folder / f"{host}.log"
            wait_until(lambda: process.poll() or "block forever" in log.read_text())  # noqa: B023
            assert process.poll() is None, log.read_text()

    def processes(self, host):
        return processes_with(f"NODE={self.folder}/{host}\0")

    def kill(self, host, how=signal.SIGKILL):
        while found := self.processes(host):
            for pid in found:
                with suppress(ProcessLookupError):
                    os.kill(pid, how)
            how = signal.SIGKILL
        self.hosts.pop(host).wait()

    def start(self, *arguments, host="head", timeouts=None, **variables):
        """A farm command, whose `output()` has both its streams."""
        command = farm_with_timeouts(**timeouts) if timeouts else FARM
        log = self.folder / f"farm-{len(self.submitters)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*self._prefix(host), *command, *map(str, arguments)],
                env=self.variables | variables,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        process.output = log.read_text
        self.submitters.append(process)
        return process

    def submit(self, job, store, *options, **variables):
        where = "--store", store, "--address", self.address
        return self.start("submit", job, *where, *options, **variables)

    def close(self):
        for process in self.submitters:
            process.kill()
            process.wait()
        for host in list(self.hosts):
            self.kill(host)
        if self.network:
            self.network.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _ip(self, host):
        return self.network.address(host) if self.network else "127.0.0.1"

    def _prefix(self, host):
        hidden = None if host == "head" else self.folder
        return self.network.prefix(host, hidden) if self.network else []

    def _start(self, host, *options, cwd="/", gpus="--num-gpus=0", **variables):
        own = {"NODE": f"{self.folder}/{host}", "FARM_HOST": host, "PYTHONUNBUFFERED": "1"}
        common = "--block", *filter(None, [gpus]), "--object-store-memory=80000000"
        # Several raylets share the machine, and none can have the usual ports.
        common += (
            "--min-worker-port=0",
            "--max-worker-port=0",
            f"--dashboard-agent-listen-port={free_port()}",
        )
        with (self.folder / f"{host}.log").open("w") as log:
            self.hosts[host] = subprocess.Popen(
                [
                    *self._prefix(host),
                    *RAY,
                    "start",
                    *common,
                    f"--node-ip-address={self._ip(host)}",
                    *options,
                ],
                env=self.variables | own | variables,
                cwd=cwd,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )


def ended(process, code):
    """Its output."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(150)
    assert process.returncode == code, process.output()
    assert "Traceback" not in process.output()
    return process.output()


def said(process, words):
    wait_until(lambda: words in process.output() or process.poll() is not None)
    assert words in process.output(), process.output()
