"""The recipes of Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symtensor.codegen.ir import Recipe
from symtensor.expr.dtypes import DType
from symtensor.expr.size import Shape

RECIPES: dict[type, Callable[[Any, Shape, DType], Recipe]] = {}
