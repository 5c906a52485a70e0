"""The `symtensor` command: emit source, write a report, and look after the cache."""

from __future__ import annotations

import argparse
import contextlib
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from symtensor.expr import tree
from symtensor.expr.graph import toposort
from symtensor.expr.leaves import Variable
from symtensor.expr.node import Expr
from symtensor.review.files import write_atomically
from symtensor.review.passes import PassLog
from symtensor.runtime.function import Function, function, source_for
from symtensor.runtime.jit import Jitted
from symtensor.runtime.lowering import lower_graph

_MODEL_HELP = (
    "a Python file and a name in it: a compiled function, a jitted function that the file calls, "
    "an expression or a container of them, or a function of no arguments that returns one of those"
)


class CommandError(Exception):
    """A mistake that one line explains."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        options.action(options)
    except (CommandError, OSError, TypeError, ValueError, NotImplementedError) as error:
        print(f"symtensor: error: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("symtensor", description="Review what symtensor compiles.")
    commands = parser.add_subparsers(required=True, metavar="{emit,report,cache}")

    emit = commands.add_parser("emit", help="print the source of a function")
    emit.add_argument("model", metavar="FILE:NAME", help=_MODEL_HELP)
    emit.add_argument("--target", choices=("numba", "cuda"), default="numba")
    emit.add_argument(
        "--passes", action="store_true", help="print what each pass changes, and not the source"
    )
    emit.add_argument("-o", "--output", metavar="PATH", help="write to a file instead")
    emit.set_defaults(action=_emit)

    report = commands.add_parser("report", help="write an HTML page about a function")
    report.add_argument("model", metavar="FILE:NAME", help=_MODEL_HELP)
    report.add_argument("-o", "--output", metavar="PATH", help="the default is NAME.html")
    report.add_argument(
        "--size",
        type=_named_size,
        action="append",
        default=[],
        metavar="T=1000",
        help="a named size for which to show memory; may be repeated",
    )
    report.set_defaults(action=_report)

    cache = commands.add_parser("cache", help="describe or empty the cache of compiled kernels")
    cache.add_argument("verb", choices=("info", "clear"))
    cache.set_defaults(action=_cache)
    return parser


def _named_size(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name or not value.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a name and a count, as in T=1000, not {text!r}")
    return name, int(value)


def _emit(options: argparse.Namespace) -> None:
    compiled = _load(options.model)
    if options.passes:
        log = PassLog(compiled._graph.roots)
        lower_graph(compiled._graph, options.target, log.record)
        source = "\n".join([*log.lines, ""])
    else:
        source = source_for(compiled._graph, compiled.name, options.target)
    if options.output:
        write_atomically(options.output, source)
    else:
        # The same bytes whatever the locale and the platform, so that they can be compared.
        sys.stdout.buffer.write(source.encode())


def _report(options: argparse.Namespace) -> None:
    path = options.output or f"{options.model.rpartition(':')[2]}.html"
    _load(options.model).report(path, dict(options.size))
    print(f"Wrote {path}")


def _cache(options: argparse.Namespace) -> None:
    from symtensor.codegen.cpu.support.jit import cache

    state = cache.info()
    if options.verb == "info":
        print(f"folder:  {state.directory}\nkernels: {state.entries}")
        print(f"size:    {state.size:,} of at most {state.max_size:,} bytes")
    if not state.usable:
        raise CommandError(
            f"the cache is off, because {state.directory} is not a folder that only you can "
            "write to; change its permissions, or set SYMTENSOR_CACHE_DIR"
        )
    if options.verb == "clear":
        cache.clear()
        print(f"Removed {state.entries} kernels ({state.size:,} bytes) from {state.directory}")


def _load(reference: str) -> Function:
    file, _, name = reference.rpartition(":")
    if not file or not name:
        raise CommandError(f"expected FILE:NAME, as in model.py:f, not {reference!r}")
    if not Path(file).is_file():
        raise CommandError(f"there is no file {file!r}")
    sys.path.insert(0, str(Path(file).resolve().parent))
    sys.argv = [file]
    names = _run_users_code(file, lambda: runpy.run_path(file, run_name="__symtensor_model__"))
    if name not in names:
        found = [key for key, value in names.items() if isinstance(value, Function | Jitted)]
        hint = f"; its functions are {', '.join(found)}" if found else ""
        raise CommandError(f"{file} defines no {name!r}{hint}")
    value = names[name]
    if callable(value) and not isinstance(value, Function | Jitted):
        value = _run_users_code(f"{name}()", value)
    return _as_function(value, name)


def _run_users_code(what: str, action: Any) -> Any:
    try:
        # What the model prints must not end up among the emitted source.
        with contextlib.redirect_stdout(sys.stderr):
            return action()
    except SystemExit:
        raise CommandError(f"{what} exited; put that under `if __name__ == '__main__':`") from None
    except Exception as error:
        entry = error.__traceback__
        while entry and entry.tb_frame.f_globals.get("__name__") in (__name__, runpy.__name__):
            entry = entry.tb_next
        traceback.print_exception(type(error), error, entry)
        raise CommandError(f"{what} raised {type(error).__name__}") from None


def _as_function(value: Any, name: str) -> Function:
    if isinstance(value, Function):
        return value
    if isinstance(value, Jitted):
        if value._latest is None:
            raise CommandError(f"{name} is jitted, so the file must call it once to give it shapes")
        return value._latest.standalone
    leaves, _ = tree.flatten(value)
    if not leaves or not all(isinstance(leaf, Expr) for leaf in leaves):
        kind = type(value).__name__
        raise CommandError(f"{name} is of type {kind}, not a compiled function or an expression")
    variables = [x for x in toposort(leaves) if isinstance(x, Expr) and isinstance(x.op, Variable)]
    return function(sorted(variables, key=lambda x: x.serial), value, backend="numpy", name=name)


if __name__ == "__main__":
    sys.exit(main())
