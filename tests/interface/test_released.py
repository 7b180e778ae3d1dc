"""The released Python interface keeps working.

released.json was recorded from the last release. `names` has each importable name, with its
signature. `classes` has the attributes of everything that those return or receive, as
`attribute:its,classes`. A class may be renamed, but must keep its attributes.
"""

import inspect
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import farm
from tests.interface.introspection import attributes_of, hints_of, own_classes

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def missing_attributes(released, classes, seen):
    """Yield the released attributes that the current classes lack, at any depth."""
    assert len(classes) >= len(released), released
    for name, cls in zip(released, classes, strict=False):
        if (name, cls) not in seen:
            seen.add((name, cls))
            current = attributes_of(cls)
            for entry in RELEASED["classes"][name].split():
                attribute, _, inner = entry.partition(":")
                if attribute not in current:
                    yield f"{cls.__name__}.{attribute}"
                elif inner:
                    yield from missing_attributes(inner.split(","), current[attribute], seen)


def parameters(signature):
    namespace = {}
    exec(f"def function{signature}: pass", namespace)
    return inspect.signature(namespace["function"]).parameters


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_released_name_keeps_its_parameters_and_its_attributes(name):
    entry, value = RELEASED["names"][name], pkgutil.resolve_name(name)
    if "class" in entry:
        assert not list(missing_attributes([entry["class"]], [value], set()))
    if "signature" not in entry:
        return
    old, new = parameters(entry["signature"]), inspect.signature(value).parameters
    for position, (key, parameter) in enumerate(old.items()):
        assert new[key].kind == parameter.kind
        assert parameter.default in (parameter.empty, new[key].default)
        assert parameter.kind != parameter.POSITIONAL_OR_KEYWORD or list(new)[position] == key
    assert all(new[key].default is not inspect.Parameter.empty for key in new.keys() - old.keys())
    hints = hints_of(value)
    hints = [hints["return"]] if "returns" in entry else hints.values()
    classes = [cls for hint in hints for cls in own_classes(hint)]
    assert not list(missing_attributes(entry.get("returns", entry.get("receives")), classes, set()))


@pytest.mark.parametrize("name", sorted(set(farm.__all__) - {"__version__"}))
def test_each_public_name_loads_and_is_documented(name):
    assert name in dir(farm) and getattr(farm, name).__doc__
    assert f"`{name}" in (Path(__file__).parents[2] / "docs" / "python.md").read_text().replace(
        "farm.", ""
    )


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'sumbit'"):
        _ = farm.sumbit


def test_importing_farm_loads_no_other_package():
    script = "import sys; before = set(sys.modules); import farm; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", script], text=True).split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"farm"}
