"""Lists the attributes of a result's class, and the classes that those lead to."""

import inspect
import typing
from types import SimpleNamespace

from farm.analysis.history.outlier_devices import DeviceReport
from farm.analysis.run.summary import Summary
from farm.workflows.compare import Comparison

# Some modules import these only for type checking, and `pd.Series[str]` fails at run time.
LATE_NAMES = {
    "pd": SimpleNamespace(DataFrame=list, Series=list),
    "Comparison": Comparison,
    "DeviceReport": DeviceReport,
    "Summary": Summary,
}


def hints_of(function_or_class):
    return typing.get_type_hints(function_or_class, localns=LATE_NAMES)


def own_classes(hint):
    """Return the classes of gemm-farm in a type hint, such as `Finding` in `list[Finding]`."""
    if arguments := typing.get_args(hint):
        return [found for each in arguments for found in own_classes(each)]
    return [hint] if inspect.isclass(hint) and hint.__module__.startswith("farm.") else []


def attributes_of(cls):
    """Return the public fields, properties, methods and enum members, with their classes."""
    hints = hints_of(cls)
    for base in (each for each in cls.__mro__ if each.__module__.startswith("farm.")):
        for name, value in vars(base).items():
            getter = value.fget if isinstance(value, property) else getattr(value, "func", None)
            hints.setdefault(name, hints_of(getter).get("return") if getter else None)
    return {
        name: own_classes(hint)
        for name, hint in hints.items()
        if not name.startswith(("_", "model_"))
    }
