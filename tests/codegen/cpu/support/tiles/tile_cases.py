"""Runs many tile expressions in one function, compiled and plain, and compares them with NumPy."""

import numpy as np

from symtensor.codegen.cpu.support import compiled, plain
from symtensor.runtime.loading import executed

FACADES = {"compiled": compiled, "plain": plain}


def function_of(source, facade):
    """Define the kernel `run`, which ends the source, for the arguments of its first call."""
    module = FACADES[facade]
    names = {name: getattr(module, name) for name in module.__all__}
    function = executed(source + "\n    return 0", names)["run"]
    kernel = None

    def call(*arguments):
        nonlocal kernel
        if kernel is None:
            function.__annotations__ = {
                name: int if isinstance(value, int) else module.Write[value.dtype.type]
                for name, value in zip(function.__code__.co_varnames, arguments, strict=False)
            }
            kernel = module.kernel(function)
        return kernel(*arguments)

    return call


def random(shape, dtype, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    if dtype == np.bool_:
        return rng.random(shape) < 0.5
    info = np.iinfo(dtype)
    return rng.integers(info.min, info.max, shape, dtype, endpoint=True)


class Cases:
    """Expressions over named arrays, each with the value that it should have."""

    def __init__(self):
        self.inputs = {}
        self.cases = []

    def tile(self, array):
        """Name a tile, or a scalar if the array has rank 0."""
        name = f"x{len(self.inputs)}"
        self.inputs[name] = np.asarray(array)
        return name

    def expect(self, expression, expected, ulps=0):
        """Add a case; `ulps` is the error allowed, in units of the largest expected value."""
        self.cases.append((expression, np.asarray(expected), ulps))

    def check(self, facade):
        sizes = {}
        stores = []
        places = []
        for expression, expected, _ in self.cases:
            offset = sizes.get(expected.dtype.name, 0)
            sizes[expected.dtype.name] = offset + expected.size
            places.append(slice(offset, offset + expected.size))
            # The store fails on another dtype, or with these strides on another rank.
            value = expression if expected.ndim else f"reshape({expression}, (1,))"
            strides = np.empty(expected.shape or 1, np.int8).strides
            stores.append(f"store(out_{expected.dtype}, {offset}, {value}, {strides})")
        buffers = {}
        loads = []
        for name, array in self.inputs.items():
            before = buffers.get(f"in_{array.dtype}", np.empty(0, array.dtype))
            buffers[f"in_{array.dtype}"] = np.concatenate([before, array.ravel()])
            loads.append(f"{name} = load(in_{array.dtype}, {len(before)}, {array.shape})")
        buffers |= {f"out_{dtype}": np.zeros(size, dtype) for dtype, size in sizes.items()}

        # The loop puts the tiles in another block, which they reach in their own layout.
        lines = [*loads, "for _ in range(once):", *(f"    {line}" for line in stores)]
        source = f"def run(once, {', '.join(buffers)}):" + "".join(f"\n    {x}" for x in lines)
        with np.errstate(all="ignore"):
            function_of(source, facade)(1, *buffers.values())

        for (expression, expected, ulps), place in zip(self.cases, places, strict=True):
            actual = buffers[f"out_{expected.dtype}"][place].reshape(expected.shape)
            if ulps:
                scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                atol = ulps * np.finfo(expected.dtype).eps * scale
                np.testing.assert_allclose(actual, expected, 0, atol, err_msg=expression)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=expression)
