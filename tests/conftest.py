import logging
import os
import tempfile

import hypothesis
import pytest

# The tests compare bits and start many processes at once. A GPU suits neither.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# Networks here are tiny, so compiling takes longer than running. This halves it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Processes share one cache, which begins empty and is not the user's.
if "PYTEST_XDIST_WORKER" not in os.environ:
    CACHE = tempfile.TemporaryDirectory()
    os.environ["XDG_CACHE_HOME"] = CACHE.name
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def messages_reach_caplog(caplog):
    """Training gives the package's logger a handler of its own and stops it propagating."""
    logger = logging.getLogger("dmve")
    logger.addHandler(caplog.handler)
    yield
    logger.removeHandler(caplog.handler)
