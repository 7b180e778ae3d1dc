"""Hosts in network namespaces of their own, joined by a bridge that leads nowhere else."""

import os
import subprocess


def _ip(command):
    subprocess.run(["ip", *command.split()], check=True)


class Network:
    """Needs root."""

    def __init__(self):
        self.switch, self.ports = f"farm{os.getpid()}-{id(self):x}", {}
        _ip(f"netns add {self.switch}")
        _ip(f"-n {self.switch} link add bridge up type bridge")

    def address(self, host):
        """The host is made when it is first named."""
        if host not in self.ports:
            number = self.ports[host] = len(self.ports) + 1
            space = f"{self.switch}-{host}"
            _ip(f"netns add {space}")
            _ip(f"-n {self.switch} link add port{number} up type veth peer name eth0 netns {space}")
            _ip(f"-n {space} address add 10.77.0.{number}/24 dev eth0")
            for device in ("lo", "eth0"):
                _ip(f"-n {space} link set {device} up")
            self.heal(host)
        return f"10.77.0.{self.ports[host]}"

    def prefix(self, host, hidden=None):
        """What runs a command on the host, where the folder `hidden` is its own and empty."""
        self.address(host)
        mounting = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden] if hidden else []
        return ["ip", "netns", "exec", f"{self.switch}-{host}", *mounting]

    def cut(self, host):
        """Its packets vanish, and nothing tells either side."""
        _ip(f"-n {self.switch} link set port{self.ports[host]} nomaster")

    def heal(self, host):
        _ip(f"-n {self.switch} link set port{self.ports[host]} master bridge")

    def close(self):
        for space in (self.switch, *(f"{self.switch}-{host}" for host in self.ports)):
            _ip(f"netns delete {space}")
