"""Shared variables and pandas arguments with backend="cupy"."""

from tests.helpers.cuda.running import on_host
from tests.runtime import test_labelled_data, test_shared_threads


def test_no_update_is_lost(cupy):
    test_shared_threads.test_no_update_is_lost("cupy", times=15, fetch=on_host)


def test_frames_and_labels(cupy):
    test_labelled_data.test_arguments_of_a_function("cupy", fetch=on_host)
