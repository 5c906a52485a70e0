"""Write docs/reference.md from the public names and their docstrings.

Run it after changing either: python docs/make_reference.py
"""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HEADER = """# Reference

Every public name, with `import symtensor as st`. `python docs/make_reference.py` writes this page
from the docstrings. Where NumPy has the name, its meaning is NumPy's.
"""

#: Each section, with the modules whose names go into it. The last takes the rest.
SECTIONS = {
    "Variables and expressions": (
        "expr.leaves",
        "expr.primitives.markers",
        "expr.node",
        "expr.patch",
    ),
    "Loops": ("loop",),
    "Solvers": ("solve",),
    "Derivatives and custom operators": ("backprop", "expr.primitives.host"),
    "Fitting": ("fitting",),
    "Functions and state": ("runtime",),
    "SymPy": ("interop",),
    "Array functions": ("",),
}
#: Methods that only the compiler calls.
INTERNAL = (
    "gradient",
    "learn_alias",
    "push",
    "push_chained",
    "zeroed_like",
    "used",
    "is_masked",
    "derivative",
    "needs_mask",
    "nested",
)


def signature(function: Any, drop_self: bool = False) -> str:
    parameters = list(inspect.signature(function).parameters.values())[drop_self:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def entry(title: str, value: Any) -> str:
    first, *rest = inspect.cleandoc(value.__doc__ or "").splitlines() or [""]
    return "\n".join([f"- `{title}`: {first}", *(f"  {line}".rstrip() for line in rest)])


def members(kind: type, prefix: str, inherited: bool = False) -> Iterator[str]:
    """Entries for the methods and properties of a class. Mere aliases of functions share one."""
    forwarded = []
    for name in sorted(dir(kind) if inherited else vars(kind)):
        value = getattr(kind, name)
        if name.startswith("_") or name in INTERNAL or not hasattr(value, "__get__"):
            continue
        if (value.__doc__ or "").startswith("See `symtensor."):
            forwarded.append(f"`{name}`")
        elif value.__doc__ and not inspect.ismemberdescriptor(value):
            call = signature(value, inspect.isfunction(value)) if callable(value) else ""
            yield entry(f"{prefix}.{name}{call}", value)
    if forwarded:
        yield f"- As the functions of those names: {', '.join(forwarded)}."


def entries(module: Any, prefix: str) -> Iterator[tuple[Any, str]]:
    """Each of a module's functions and classes, and its text under all its names."""
    names: dict[Any, list[str]] = {}
    for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
        if callable(value := getattr(module, name)):
            names.setdefault(value, []).append(name)
    for value, spellings in names.items():
        if not hasattr(value, "__name__"):
            # An object with methods, such as a family of distributions.
            methods = ", ".join(f"`{name}`" for name in dir(value) if name[0] != "_")
            yield value, f"{entry(f'{prefix}.{spellings[0]}', value)} It has {methods}."
            continue
        main = value.__name__ if value.__name__ in spellings else spellings[0]
        others = "".join(f"`, `{prefix}.{name}" for name in spellings if name != main)
        call = "" if inspect.isclass(value) else signature(value)
        yield value, entry(f"{prefix}.{main}{call}{others}", value)


def reference() -> str:
    import symtensor as st
    from symtensor.expr.leaves import Shared
    from symtensor.runtime.function import Function
    from symtensor.runtime.jit import Jitted

    sections: dict[str, list[str]] = {title: [] for title in SECTIONS}
    for value, text in entries(st, "st"):
        home = value.__module__.removeprefix("symtensor.")
        title = next(title for title, modules in SECTIONS.items() if home.startswith(modules))
        sections[title].append(text)
    exported = {name: getattr(st, name) for name in sorted(st.__all__)}
    constants = [n for n, x in exported.items() if not callable(x) and not inspect.ismodule(x)]
    sections["Array functions"].append(f"- Constants: `st.{'`, `st.'.join(constants)}`.")
    for name, module in exported.items():
        if inspect.ismodule(module):
            sections[f"st.{name}"] = [
                text if value not in exported.values() else text.partition("`:")[0] + "`: As above."
                for value, text in entries(module, f"st.{name}")
            ]
    sections["Methods of expressions"] = [
        *members(st.Tensor, "x", inherited=True),
        *members(Shared, "shared"),
        *members(st.For, "ys"),
        *members(st.Patch, "patch"),
    ]
    sections["Methods of compiled functions"] = [
        *members(Function, "f", inherited=True),
        *members(Jitted, "jitted", inherited=True),
    ]
    sections["Methods of Backpropagation"] = list(members(st.Backpropagation, "bp"))
    parts = (f"\n## {title}\n\n" + "\n".join(texts) + "\n" for title, texts in sections.items())
    return HEADER + "".join(parts)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path.insert(0, str(here.parent))
    (here / "reference.md").write_text(reference(), encoding="utf-8")
