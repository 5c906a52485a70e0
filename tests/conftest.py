import os
import tempfile

import pytest

# Tests must neither read nor fill the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="symtensor-tests-")
os.environ["SYMTENSOR_CACHE_DIR"] = _cache.name


@pytest.fixture(params=["numpy", "python", "numba"])
def backend(request):
    """The reference evaluator, the emitted source uncompiled, and the same source compiled."""
    return request.param
