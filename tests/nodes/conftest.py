"""These tests, and the portable ones, run on the cluster that `make test-nodes` starts."""

import pytest

from tests.support.existing import existing_scene


def pytest_collection_modifyitems(items):
    items[:] = [
        each for each in items if each.path.parent.name == "nodes" or each.get_closest_marker("portable")
    ]


@pytest.fixture
def scene():
    with existing_scene() as scene:
        yield scene
