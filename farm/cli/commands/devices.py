"""`farm devices`: lists the devices of this machine or of a cluster."""

from farm.cli.options import Address, CpuWorkers, ListFormat
from farm.cli.output import print_json, print_table, size_text

EXAMPLE = "farm devices --address head-node:6379"


def command(
    address: Address = None,
    cpu_workers: CpuWorkers = None,
    output: ListFormat = "table",
) -> None:
    """List the devices that a run would use."""
    from farm.workflows.devices import list_devices

    devices = list_devices(address, cpu_workers)
    if output == "json":
        print_json(
            {"host": each.host, **vars(each.device), **vars(each.library)} for each in devices
        )
        return
    print_table(
        ("host", "device", "uuid", "memory", "driver", "library"),
        (
            (
                *(each.host, each.device.device_name, each.device.device_uuid),
                size_text(each.device.device_memory),
                *(each.device.driver_version, each.library.title),
            )
            for each in devices
        ),
    )
