"""The emitted file: support code, kernels, and at its end the driver that launches them."""

from __future__ import annotations

import keyword
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from symtensor.codegen import ir
from symtensor.codegen.cuda import prelude
from symtensor.codegen.cuda.driver import DriverPrinter
from symtensor.codegen.cuda.printer import LINE_LENGTH, KernelPrinter, Tables, with_comment
from symtensor.codegen.cuda.rewrites import with_early_allocations, with_products_in_memory
from symtensor.codegen.cuda.schedule import schedule
from symtensor.codegen.cuda.steps import Launch
from symtensor.codegen.cuda.storage import finish, launches_in
from symtensor.codegen.lower.stacked import with_scratch
from symtensor.codegen.naming import Names
from symtensor.codegen.tidy.arranging import arrange
from symtensor.codegen.tidy.citing import Quotes
from symtensor.codegen.tidy.inlining import clean
from symtensor.expr.op import Type
from symtensor.expr.primitives.elementwise import TABLE
from symtensor.expr.size import FUNCTIONS, Symbol, leaves_of

_CPP_WORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
constinit continue decltype default defined delete do double dynamic_cast else enum explicit export
extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
nullptr operator or or_eq private protected public register reinterpret_cast requires return short
signed sizeof static static_assert static_cast struct switch template this thread_local throw true
try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor
xor_eq threadIdx blockIdx blockDim gridDim warpSize linux unix errno offsetof stdin stdout stderr
va_arg va_copy va_end va_start NULL NAN INFINITY EOF
"""
_OWN_NAMES = ["status", "launch", "work", "range"]


@dataclass
class Module:
    """CUDA text, the Python that drives it, and what that expects of its workspace."""

    source: str
    driver: str
    entry: str
    kernels: list[str]
    constants: list[np.ndarray]
    failures: list[tuple[type[Exception], str]]
    hosts: list[Any]


class _Names(Names):
    """Also keeps clear of the families of macros that CUDA's compilers define."""

    def __call__(self, thing: Any, wish: str, is_parameter: bool = False) -> str:
        is_macro_like = wish.lstrip("_").startswith(("cuda", "CUDA", "CU_", "M_"))
        return super().__call__(thing, f"x_{wish}" if is_macro_like else wish, is_parameter)


def write_module(program: ir.Program, name: str) -> Module:
    """Schedule a program and print it. The program is changed on the way."""
    quotes = Quotes()
    # Sorting kernels by line would cost barriers and launches.
    arrange(program.body, quotes, moves_arrays=False)
    body = with_scratch(program.body, lambda recipe: recipe.cuda_scratch or ())
    body = with_early_allocations(with_products_in_memory(body, []))
    clean(body)
    steps, known = schedule(body, name)
    finish(steps, known)

    functions = [row.libm or row.name for row in TABLE.values()]
    reserved = [*_CPP_WORDS.split(), *keyword.kwlist, *prelude.definitions(), *functions]
    names, tables = _Names([*reserved, *FUNCTIONS, *_OWN_NAMES]), Tables(quotes)
    entry, kernels, definitions = names(program, name), [], []

    def describe(launch: Launch) -> tuple[str, bool, list[Any]]:
        kernels.append(names(launch, f"{launch.name}_kernel"))
        printer = KernelPrinter(launch, _Names([], names), tables)
        definitions.append("\n".join(printer.definition(kernels[-1])))
        return kernels[-1], printer.has_status, printer.arguments

    driver = DriverPrinter(steps, names, describe)
    # What the driver passes to kernels has the same name on both sides.
    leaves = (leaf for x in program.inputs for dim in x.shape for leaf in leaves_of(dim))
    symbols = [leaf for leaf in leaves if isinstance(leaf, Symbol)]
    passed = [x for launch in launches_in(steps) for x in ir.touched(launch.body) if x in known]
    for x in [*program.inputs, *symbols, *program.outputs, *driver.buffers, *passed]:
        driver.name(x)  # type: ignore[arg-type]
    driver_lines = driver.function(entry, program)
    code = "\n\n".join(filter(None, ["\n".join(tables.lifted), *definitions]))
    sections = [
        "\n".join(_header(entry, program, driver)),
        prelude.support_for(code),
        code,
        "\n".join(map(_quoted, ["The driver, in Python:", "", *driver_lines])),
    ]
    constants = [x.contents for x in driver.constants if x.contents is not None]
    source = "\n\n".join(filter(None, sections)) + "\n"
    return Module(
        source, "\n".join(driver_lines), entry, kernels, constants, tables.failures, driver.hosts
    )


def _quoted(line: str) -> str:
    return with_comment("", line) or "//"


def _header(entry: str, program: ir.Program, driver: DriverPrinter) -> list[str]:
    inputs, outputs = (
        ", ".join(f"{driver.name(x)}: {Type(x.dtype, x.shape)}" for x in buffers)
        for buffers in (program.inputs, program.outputs)
    )
    lines = textwrap.wrap(f"{entry}({inputs}) -> ({outputs})", LINE_LENGTH - 3)
    return list(map(_quoted, ["Generated by symtensor.", *lines]))
