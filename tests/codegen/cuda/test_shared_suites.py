"""The operator and loop tests of the other back ends, with backend="cupy"."""

import inspect

import pytest

from symtensor.runtime.function import Function
from tests.backprop import test_custom_op, test_deferred_failures, test_masks
from tests.expr import (
    test_arrays,
    test_complex,
    test_debug_print,
    test_dtypes,
    test_elementwise,
    test_indexing,
)
from tests.helpers.cuda import strict_cupy
from tests.helpers.cuda.running import force_placement, on_host
from tests.linalg import test_sqrtm_logm, test_ties
from tests.loop import test_control, test_scan
from tests.numpy import test_edges, test_ranges

MODELS = {model.label: model for model in test_scan.MODELS}
#: A test, where its statements are placed, and its parameters.
CASES = [
    *((test_arrays.test_derivatives, "driver", group, True) for group in test_arrays.GROUPS),
    (test_arrays.test_derivatives, "chosen", "factorisations", False),
    (test_arrays.test_empty_arrays, "driver", True),
    (test_arrays.test_empty_arrays, "chosen", False),
    (test_arrays.test_reductions_with_nan_and_infinity, "driver"),
    (test_arrays.test_slogdet_of_a_singular_matrix, "chosen"),
    (test_elementwise.test_every_row_at_special_values, "chosen", "float64"),
    (test_elementwise.test_conventions_at_kinks, "chosen"),
    (test_dtypes.test_integers_wrap_and_round_as_in_numpy, "chosen"),
    (test_dtypes.test_values_of_mixed_dtypes, "chosen"),
    (test_dtypes.test_casts_and_their_gradients, "chosen"),
    (test_indexing.test_one_compile_slices_every_length, "chosen"),
    (test_indexing.test_masks_lists_and_sizes_as_indices, "chosen"),
    (test_complex.test_predicates_and_casts, "chosen"),
    (test_custom_op.test_faults_of_the_function_surface_with_its_name, "chosen"),
    (test_custom_op.test_result_types_and_a_function_that_changes_its_argument, "chosen"),
    (test_debug_print.test_loops_and_branches_print_only_the_steps_that_run, "chosen"),
    (test_scan.test_gradients_with_fixed_sizes, "chosen"),
    (test_scan.test_two_orders, "block", MODELS["given length"]),
    (test_scan.test_two_orders, "driver", MODELS["nested carries"]),
    (test_scan.test_two_orders, "chosen", MODELS["varying history"]),
    *(
        (test_masks.test_two_orders, "driver" if group == "products" else "chosen", group)
        for group in test_masks.GROUPS
    ),
    (test_deferred_failures.test_a_step_does_not_save_what_only_an_untaken_branch_needs, "chosen"),
    (
        test_deferred_failures.test_a_loop_or_branch_between_an_index_and_the_branch_that_needs_it,
        "chosen",
        "scan",
    ),
    (test_masks.test_convolutions_and_pools, "chosen"),
    (test_masks.test_one_series_does_not_spoil_the_others_under_vmap, "chosen"),
    (test_scan.test_no_steps, "chosen"),
    (test_ranges.test_compiled_derivatives_are_accurate, "chosen", "arctan2"),
    (test_edges.test_weights_that_sum_to_zero, "chosen"),
    (test_ties.test_an_inverse_through_the_eigenvectors_of_a_factor_model, "chosen"),
    (test_sqrtm_logm.test_in_stacks_maps_and_scans, "chosen", "logm"),
    (test_sqrtm_logm.test_matrices_that_have_no_hermitian_answer, "chosen", "sqrtm"),
    (test_control.test_two_orders_of_pairs_in_kernels, "driver", *test_control.WRAPPERS[2:4]),
    (test_control.test_vmap_over_histories_of_different_lengths, "chosen"),
    (test_control.test_while_loop_raises_at_max_steps, "chosen"),
    *(
        (test_control.test_rows_that_do_not_run_do_not_fail, placement, guard)
        for placement, guard in zip(["block", "driver"], test_control.GUARDS, strict=False)
    ),
]


def label(case):
    names = (getattr(x, "__name__", None) or getattr(x, "label", x) for x in case)
    return "-".join(map(str, names)).removeprefix("test_")


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", CASES, ids=label)
def test_as_on_the_cpu(cupy, monkeypatch, capsys, case):
    test, placement, *parameters = case
    call = Function.__call__

    def call_and_fetch(self, /, *args, **kwargs):
        if self._backend != "cupy":
            return call(self, *args, **kwargs)
        strict_cupy.settings.backward ^= True
        return on_host(call(self, *args, **kwargs))

    monkeypatch.setattr(Function, "__call__", call_and_fetch)
    force_placement(monkeypatch, placement)
    fixtures = [capsys] if "capsys" in inspect.signature(test).parameters else []
    test("cupy", *parameters, *fixtures)
