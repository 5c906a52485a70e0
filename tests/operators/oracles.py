"""Checks the reference back end against a case's oracle."""

import numpy as np

from symtensor.expr import tree
from tests.helpers.pytorch import torch
from tests.operators import probes

ROUNDING = 1e-9
DIFFERENCES = 1e-6
_STEP = 1e-5
#: A larger gradient is checked along a few random directions, not element by element.
_FEW_ELEMENTS = 12


def assert_near(found, wanted, tolerance, what):
    """The same shape and dtype, and values that differ by a share of the largest at most."""
    found, wanted = np.asarray(found), np.asarray(wanted)
    if wanted.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, wanted, err_msg=what, strict=True)
        return
    bound = tolerance * float(np.abs(wanted).max(where=np.isfinite(wanted), initial=1))
    np.testing.assert_allclose(found, wanted, 0, bound, err_msg=what, strict=True)


def check(case):
    """Raises AssertionError unless the value and the derivatives are the oracle's."""
    oracle = (_Autograd if case.oracle_in == "torch" else _Differences)(case)
    results = probes.plain_results(case)
    assert results, "the case has no result"
    assert len(results) == len(oracle.results), "the oracle has another number of results"
    for k, (found, wanted) in enumerate(zip(results, oracle.results, strict=True)):
        assert_near(found, wanted, case.tolerance or ROUNDING, f"value {k}")
    found = probes.reference(case)(probes.arrays(case))
    for part, check_part in (("first", oracle.check_first), ("second", oracle.check_second)):
        for i, derivative in found[part].items():
            assert np.isfinite(derivative).all(), f"{part} derivative in value {i} is not finite"
        if found[part]:
            check_part(found[part])


def _moved(values, step, distance):
    return [np.asarray(x + distance * step[i]) if i in step else x for i, x in enumerate(values)]


def _check_second_by_differences(case, products):
    """Against differences of our own gradient, which are closer than second differences."""
    f, values, along = probes.reference(case), probes.arrays(case), probes.directions(case)
    ahead, behind = (f(_moved(values, along, d))["first"] for d in (_STEP, -_STEP))
    tolerance = max(case.tolerance or 0, DIFFERENCES)
    for i, product in products.items():
        wanted = (ahead[i] - behind[i]) / (2 * _STEP)
        assert_near(product, wanted, tolerance, f"second derivative in value {i}")


class _Differences:
    """An oracle in NumPy."""

    def __init__(self, case):
        self.case, self.values = case, probes.arrays(case)
        self.results = self._evaluate(self.values)
        self.weighting = probes.weighting(self.results)
        self.tolerance = max(case.tolerance or 0, DIFFERENCES)

    def _evaluate(self, values):
        copies = [value.copy() for value in values]
        return [np.asarray(y) for y in tree.flatten(self.case.oracle(*copies))[0]]

    def _slope(self, values, step, distance):
        ends = (self._evaluate(_moved(values, step, d)) for d in (distance, -distance))
        ahead, behind = (probes.loss(np, results, *self.weighting) for results in ends)
        return (ahead - behind) / (2 * distance)

    def check_first(self, gradients):
        for i, gradient in gradients.items():
            if gradient.size <= _FEW_ELEMENTS and gradient.dtype.kind == "f":
                steps = [row.reshape(gradient.shape) for row in np.eye(gradient.size)]
            else:
                steps = [probes.noise_like(300 + seed, gradient) for seed in range(4)]
            found = [np.vdot(step, gradient).real for step in steps]
            wanted = [self._slope(self.values, {i: step}, 1e-6) for step in steps]
            assert_near(found, wanted, self.tolerance, f"first derivative in value {i}")

    def check_second(self, products):
        _check_second_by_differences(self.case, products)
        # That alone would pass a gradient that is right at one point only.
        along, distance = probes.directions(self.case), 3 * _STEP
        ends = [_moved(self.values, along, d) for d in (distance, -distance)]
        for i, product in products.items():
            step = probes.noise_like(400, product)
            ahead, behind = (self._slope(values, {i: step}, distance) for values in ends)
            found, wanted = np.vdot(step, product).real, (ahead - behind) / (2 * distance)
            assert_near(found, wanted, 1000 * self.tolerance, f"second derivative in value {i}")


class _Autograd:
    """An oracle in PyTorch."""

    def __init__(self, case):
        self.case = case
        tensors = [torch.tensor(value.copy()) for value in probes.arrays(case)]
        self.wrt = {i: tensors[i].requires_grad_() for i in probes.differentiated(case)}
        self.outputs = [torch.as_tensor(y) for y in tree.flatten(case.oracle(*tensors))[0]]
        self.results = [y.numpy(force=True) for y in self.outputs]

    def _gradients(self, total, again):
        found = [None] * len(self.wrt)
        if total.requires_grad:
            sources = list(self.wrt.values())
            found = torch.autograd.grad(total, sources, create_graph=again, allow_unused=True)
        pairs = zip(self.wrt.items(), found, strict=True)
        return {i: torch.zeros_like(x) if g is None else g for (i, x), g in pairs}

    def _compare(self, part, found, wanted):
        tolerance = self.case.tolerance or ROUNDING
        for i, derivative in found.items():
            what = f"{part} derivative in value {i}"
            assert_near(derivative, wanted[i].numpy(force=True), tolerance, what)

    def check_first(self, gradients):
        weights, finite = probes.weighting(self.results)
        weights = {k: torch.tensor(weight) for k, weight in weights.items()}
        total = probes.loss(torch, self.outputs, weights, finite)
        self.first = self._gradients(total, again=self.case.order > 1)
        self._compare("first", gradients, self.first)

    def check_second(self, products):
        along = sum(
            (self.first[i] * torch.tensor(np.conj(direction))).real.sum()
            for i, direction in probes.directions(self.case).items()
        )
        try:
            wanted = self._gradients(along, again=False)
        except RuntimeError as error:
            # A few of PyTorch's operators have one derivative only.
            if "not implemented" not in str(error):
                raise
            _check_second_by_differences(self.case, products)
        else:
            self._compare("second", products, wanted)
