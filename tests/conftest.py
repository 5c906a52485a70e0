import gc
import os
import tempfile

import pytest

# Tests must neither read nor fill the user's cache. Workers inherit this one, and so share it.
if "SYMTENSOR_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="symtensor-tests-")
    os.environ["SYMTENSOR_TEST_CACHE"] = _cache.name
os.environ["SYMTENSOR_CACHE_DIR"] = os.environ["SYMTENSOR_TEST_CACHE"]

pytest_plugins = ["tests.helpers.cuda.fixtures"]


@pytest.fixture(params=["numpy", "python", "numba"])
def backend(request):
    """The reference evaluator, the emitted source uncompiled, and the same source compiled."""
    return request.param


def pytest_addoption(parser):
    parser.addoption(
        "--all-operators",
        action="store_true",
        help="run the slow tests too: every operator in every form, on every back end",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    slow = [item for item in items if item.get_closest_marker("slow")]
    for item in slow:
        item.add_marker("extended")
    if slow and not config.option.all_operators:
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)


def pytest_collection_finish():
    # The collector would walk the imported libraries again and again, for an eighth of the time.
    gc.freeze()
    gc.set_threshold(50_000)
