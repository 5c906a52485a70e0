"""The functions that this layer calls but higher layers define.

`x + y` is `st.add(x, y)`, which is written in terms of expressions and so cannot be imported by
the module that defines them. Instead `symtensor.methods` hands such functions down to `hooks`.
"""

import time
from collections.abc import Callable
from typing import Any

#: When the package was imported, which begins with this module.
IMPORTED_AT = time.time()


class Hooks:
    """Has each function that `symtensor.methods` has set as an attribute."""

    #: Imports `symtensor.methods`. The package sets this, and waits until a hook is first needed.
    install: Callable[[], object]

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            self.install()
        return object.__getattribute__(self, name)


hooks = Hooks()
