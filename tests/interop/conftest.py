import os

import pytest

from servers import Ensemble

SIZES = [int(size) for size in os.environ.get("INTEROP_SIZES", "1 3").split()]


@pytest.fixture(params=SIZES, ids=lambda size: f"{size}-servers")
def size(request):
    return request.param


@pytest.fixture
def ensemble(size):
    settings = {"extendedTypesEnabled": "true", "tickTime": "1000"}
    properties = {"znode.container.checkIntervalMs": "200"}
    with Ensemble(size, settings=settings, properties=properties) as started:
        yield started
