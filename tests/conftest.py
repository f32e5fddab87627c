import logging

import pytest


@pytest.fixture(autouse=True)
def messages_reach_caplog(caplog):
    """Training gives the package's logger a handler of its own and stops it propagating."""
    logger = logging.getLogger("dmve")
    logger.addHandler(caplog.handler)
    yield
    logger.removeHandler(caplog.handler)
