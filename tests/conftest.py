import gc
import os
import tempfile

import pytest

# Tests must neither read nor fill the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="symtensor-tests-")
os.environ["SYMTENSOR_CACHE_DIR"] = _cache.name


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


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --all-operators")
    config.addinivalue_line("markers", "covers: tests these rows of docs/operators.md")


def pytest_collection_modifyitems(config, items):
    slow = [item for item in items if item.get_closest_marker("slow")]
    if slow and not config.option.all_operators:
        items[:] = [item for item in items if not item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)


def pytest_collection_finish():
    # The collector would walk the imported libraries again and again, for an eighth of the time.
    gc.freeze()
    gc.set_threshold(50_000)
