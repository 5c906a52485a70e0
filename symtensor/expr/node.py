"""Nodes of the graph, and the Scalar and Tensor that users compute with."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from symtensor.expr.dtypes import DType
from symtensor.expr.foreign import conversion_error
from symtensor.expr.hooks import hooks
from symtensor.expr.origin import current_origin, last_variables, located, variables_holding
from symtensor.expr.size import Dim, Shape, Size, computed_in, count

if TYPE_CHECKING:
    from symtensor.expr.op import Op

_serials = itertools.count()
_OUTERMOST: frozenset[Binder] = frozenset()


class Type(NamedTuple):
    """The dtype and shape of an expression."""

    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        axes = ", ".join(map(str, self.shape))
        return f"{self.dtype}[{axes}]" if self.shape else str(self.dtype)


class Binder:
    """The identity of one body, which its parameters share."""

    __slots__ = ("description",)

    def __init__(self, description: str) -> None:
        self.description = description


class Node:
    """One value or control structure in a graph.

    Nodes have identity, so equal computations stay distinct until they are simplified. `deps` are
    the nodes that must be computed first, including any that its sizes depend on. `scope` holds the
    binder of each body whose parameters it depends on, and `serial` orders nodes by age.

    `name` and `note` are the user's name and comment for it. `alias` is the Python variable that
    held it, and `hint` is a name made up for it. Only emitted source uses those two.
    """

    __slots__ = ("alias", "deps", "hint", "name", "note", "origin", "scope", "serial")

    def __init__(self, deps: Iterable[Node]) -> None:
        self.deps = tuple(deps)
        self.name: str | None = None
        self.note: str | None = None
        self.alias: str | None = None
        self.hint: str | None = None
        self.origin = current_origin()
        self.serial = next(_serials)
        self.scope = _OUTERMOST
        for dep in self.deps:
            if not dep.scope <= self.scope:
                self.scope = self.scope | dep.scope if self.scope else dep.scope
            if dep.origin != self.origin:
                dep.learn_alias()

    def learn_alias(self, variable: str | None = None) -> None:
        """Remember the `variable` that holds this node, or else find it in the running code."""
        is_parameter = bool(self.scope) and not self.deps
        if self.alias is not None or (self.name is not None and not is_parameter):
            return
        if names := [variable] if variable else variables_holding(self):
            self.alias = self.name if self.name in names else names[0]
            # A parameter's name is only our guess, such as `state_0` for the `m` in `m, p = state`.
            self.name = self.alias if is_parameter else None

    def __reduce__(self) -> tuple[Any, ...]:
        return hooks.reduce_node(self)

    @property
    def can_fail(self) -> bool:
        raise NotImplementedError

    @property
    def has_effect(self) -> bool:
        raise NotImplementedError


@contextmanager
def learning_aliases() -> Iterator[None]:
    """Also name the nodes that the user's functions return, which no later line of theirs uses."""
    with last_variables() as variables:
        yield
    for name, value, is_users in variables:
        if not isinstance(value, Node):
            continue
        # A library names no constant, and only such parameters as `state_0`.
        if is_users or value.deps or (value.scope and (value.name or "")[-1:].isdigit()):
            value.learn_alias(name)


def _method(name: str) -> Callable[..., Expr]:
    def method(self: Expr, *args: Any, **kwargs: Any) -> Expr:
        return getattr(hooks, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"See `symtensor.{name}`."
    return method


def is_weak(value: object) -> bool:
    """Whether a value adapts to the dtype beside it, as Python numbers do."""
    if isinstance(value, Expr):
        return value.weak
    return type(value) in (int, float, complex) or isinstance(value, Size)


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Expr:
        if other is None or isinstance(other, str):
            return NotImplemented
        result = getattr(hooks, name)(*((other, self) if reflected else (self, other)))
        if self.weak and is_weak(other) and result.dtype.kind != "b":
            result.weak = True
        return result

    return method


def _unary(name: str) -> Callable[[Expr], Expr]:
    def method(self: Expr) -> Expr:
        result = getattr(hooks, name)(self)
        result.weak = self.weak
        return result

    return method


def _both_ways(name: str) -> tuple[Callable[[Expr, Any], Expr], Callable[[Expr, Any], Expr]]:
    return _operator(name), _operator(name, reflected=True)


class Expr(Node):
    """A typed symbolic value: the base of Scalar and Tensor."""

    __slots__ = ("dtype", "inputs", "op", "shape", "weak")

    def __init__(self, op: Op, inputs: tuple[Expr, ...], dtype: DType, shape: Shape) -> None:
        super().__init__(inputs + computed_in(op.sizes()) if op.size_fields else inputs)
        self.op, self.inputs, self.dtype, self.shape = op, inputs, dtype, shape
        self.weak = False

    @property
    def can_fail(self) -> bool:
        return self.op.can_fail

    @property
    def has_effect(self) -> bool:
        return self.op.has_effect

    @property
    def type(self) -> Type:
        """The dtype and shape together."""
        return Type(self.dtype, self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Dim:
        """The number of elements."""
        return count(self.shape)

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        """For each axis, whether it broadcasts: only the literal size 1 does."""
        return tuple(bool(dim == 1) for dim in self.shape)

    @property
    def T(self) -> Expr:
        """The axes reversed."""
        return hooks.transpose(self)

    @property
    def mT(self) -> Expr:
        """The last two axes swapped."""
        return hooks.matrix_transpose(self)

    @property
    def real(self) -> Expr:
        """The real part."""
        return hooks.real(self)

    @property
    def imag(self) -> Expr:
        """The imaginary part."""
        return hooks.imag(self)

    @property
    def at(self) -> Any:
        """`x.at[index].set(v)`, `.add`, `.multiply`, `.min` and `.max` give updated copies."""
        return hooks.at(self)

    def named(self, name: str) -> Expr:
        """The same value, under a name that the emitted source uses."""
        return hooks.labelled(self, name=name)

    def comment(self, text: str) -> Expr:
        """The same value, with a comment that the emitted source carries."""
        return hooks.labelled(self, note=text)

    def eval(self, values: Mapping[Expr, Any] | None = None) -> Any:
        """Evaluate once by the reference back end, given a value for each variable."""
        values = values or {}
        return hooks.function(list(values), self, backend="numpy")(*values.values())

    def reshape(self, *shape: Any, order: str = "C") -> Expr:
        """See `symtensor.reshape`."""
        return hooks.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Expr:
        """See `symtensor.transpose`."""
        return hooks.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    sum, prod, mean = _method("sum"), _method("prod"), _method("mean")
    var, std = _method("var"), _method("std")
    max, min = _method("max"), _method("min")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    any, all = _method("any"), _method("all")
    cumsum, cumprod = _method("cumsum"), _method("cumprod")
    ravel = flatten = _method("ravel")
    squeeze, swapaxes = _method("squeeze"), _method("swapaxes")
    diagonal, trace = _method("diagonal"), _method("trace")
    take, repeat, dot = _method("take"), _method("repeat"), _method("dot")
    astype, copy = _method("astype"), _method("copy")
    clip, round = _method("clip"), _method("round")
    conj = conjugate = _method("conj")

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__ = _operator("equal")  # type: ignore[assignment]
    __ne__ = _operator("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("invert")
    # Distinct nodes never share a hash, so dicts and sets do not reach the elementwise `==`.
    __hash__ = object.__hash__

    def __round__(self, decimals: int = 0) -> Expr:
        return self.round(decimals)

    def __divmod__(self, other: Any) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __getitem__(self, index: Any) -> Expr:
        return hooks.getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise located(
            TypeError,
            "expressions cannot be changed in place; x.at[index].set(v) and x.at[index].add(v) "
            "give updated copies",
        )

    def __len__(self) -> int:
        if not self.shape:
            raise located(TypeError, f"{describe(self)} is a Scalar, which has no length")
        return self.shape[0].__index__()

    def __iter__(self) -> Iterator[Expr]:
        return iter([self[i] for i in range(len(self))])

    def __bool__(self) -> bool:
        raise located(
            TypeError,
            f"{describe(self)} is symbolic, so `if`, `while`, `and`, `or` and `not` cannot test "
            "it; use st.where, st.cond, & or |",
        )

    def _has_no_value(self, *_: Any, **__: Any) -> NoReturn:
        raise located(
            TypeError,
            f"{describe(self)} is symbolic and has no value yet; use symtensor's functions on it, "
            "and st.function or .eval to compute it",
        )

    __float__ = __int__ = __complex__ = __index__ = _has_no_value

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise conversion_error(describe(self))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return hooks.call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return hooks.call_function(function, args, kwargs)

    # Above that of a DataFrame, so that pandas leaves `column * x` to the expression.
    __pandas_priority__ = 5000

    def _repr_latex_(self) -> str | None:
        return hooks.for_notebook(self)

    def __repr__(self) -> str:
        return hooks.formula(self)


class Scalar(Expr):
    """An expression of rank 0."""

    __slots__ = ()


class _Augmented(threading.local):
    #: While this is a list, each `x += y` on a Tensor adds `x` and its result to it.
    results: list[tuple[Expr, Expr]] | None = None


augmented = _Augmented()


def _in_place(name: str) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Expr:
        result = getattr(self, f"__{name}__")(other)
        if augmented.results is not None and result is not NotImplemented:
            augmented.results.append((self, result))
        return result

    return method


class Tensor(Expr):
    """An expression of rank 1 or more."""

    __slots__ = ()

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("sub"), _in_place("mul")
    __itruediv__, __ifloordiv__ = _in_place("truediv"), _in_place("floordiv")
    __imod__, __ipow__, __imatmul__ = _in_place("mod"), _in_place("pow"), _in_place("matmul")
    __iand__, __ior__, __ixor__ = _in_place("and"), _in_place("or"), _in_place("xor")
    __ilshift__, __irshift__ = _in_place("lshift"), _in_place("rshift")


def describe(x: Expr) -> str:
    """A short formula and the type, for error messages."""
    return f"`{hooks.formula(x, budget=6)}` ({x.type})"
