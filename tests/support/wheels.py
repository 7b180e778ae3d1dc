"""Builds local wheels that pose as scipy-openblas32."""

import zipfile


def write_wheel(folder, version, library):
    """Write a wheel of this version to `folder`, with `library` as its shared library."""
    stem = f"scipy_openblas32-{version}"
    members = {
        f"scipy_openblas32/lib/{library.name}": library.read_bytes(),
        f"{stem}.dist-info/METADATA": "Metadata-Version: 2.1\n"
        f"Name: scipy-openblas32\nVersion: {version}\n",
        f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    }
    members[f"{stem}.dist-info/RECORD"] = "".join(f"{name},,\n" for name in members)
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for name, contents in members.items():
            wheel.writestr(name, contents)
