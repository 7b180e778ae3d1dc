"""Starts a real S3 server, SeaweedFS, on loopback."""

import os
import subprocess
from contextlib import contextmanager

from pyarrow.fs import S3FileSystem

from tests.support.clusters import free_port
from tests.support.commands import wait_until
from tests.support.tools import program

CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "farm",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
}


@contextmanager
def s3_server(folder, ip="127.0.0.1"):
    """Start a server with one bucket, and yield a function that returns the URL of a key in it.

    The caller must put `CREDENTIALS` in this process's environment.
    """
    ports = {
        f"-{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [program("weed"), "server", f"-dir={folder}", f"-ip={ip}", "-s3", "-volume.max=16"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-s3.port.iceberg=0"]
    command += (f"{option}={port}" for option, port in ports.items())
    endpoint = f"{ip}:{ports['-s3.port']}"
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | CREDENTIALS, stdout=log, stderr=log
        )
    try:
        wait_until(lambda: server.poll() or "Start Seaweed S3 API" in (folder / "log").read_text())
        options = {"endpoint_override": endpoint, "scheme": "http", "region": "us-east-1"}
        S3FileSystem(**options, allow_bucket_creation=True).create_dir("bucket")
        query = "&".join(f"{name}={value}" for name, value in options.items())
        yield lambda key: f"s3://bucket/{key}?{query}"
    finally:
        server.kill()
        server.wait()
