"""A typed symbolic expression compiler that differentiates loops.

The public names are listed in `symtensor.api`, and load when the first of them is used.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from symtensor.api import *  # noqa: F403
    from symtensor.api import __all__ as __all__
else:

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("symtensor.api")
            # While that module is itself being imported, it has nothing to offer yet.
            if name in getattr(api, "__all__", ()) or name == "__all__":
                globals().update({key: getattr(api, key) for key in ["__all__", *api.__all__]})
        if name not in globals():
            raise AttributeError(f"module 'symtensor' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return list(importlib.import_module("symtensor.api").__all__)
