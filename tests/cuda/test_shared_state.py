"""Shared variables and pandas arguments with backend="cupy"."""

import test_shared_threads
from cuda.running import on_host
from interop import test_labelled_data


def test_no_update_is_lost(cupy):
    test_shared_threads.test_no_update_is_lost("cupy", times=15, fetch=on_host)


def test_frames_and_labels(cupy):
    test_labelled_data.test_arguments_of_a_function("cupy", fetch=on_host)
