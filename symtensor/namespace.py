"""How a module says which of its names are public."""

from types import ModuleType
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Set a module's `__all__` to the functions, classes and constants that it has imported.

    Write each as `from somewhere import name as name`, which is how type checkers and editors
    know that it is public. A package that calls this is a library, such as `st.nn`.
    """
    namespace["__all__"] = sorted(
        name
        for name, value in namespace.items()
        if not (name.startswith("_") or isinstance(value, ModuleType) or value is publish)
    )
