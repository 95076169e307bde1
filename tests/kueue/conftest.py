"""`make test-kueue KUEUE=folder` runs these tests beside the Kueue in that folder."""

import os
from pathlib import Path

import pytest

from priority_operator.sandbox.control_plane import Sandbox
from priority_operator.sandbox.install import Replica, install
from tests.integration.conftest import scene  # noqa: F401
from tests.kueue.program import RealKueue, start_kueue


@pytest.fixture(scope="session")
def shared():
    """The sandbox on which `scene` builds."""
    folder = Path(os.environ.get("PRIORITY_TEST_KUEUE", "")).resolve()
    for name in ("kueue", "manifests.yaml"):
        if not (folder / name).is_file():
            pytest.exit(f"{folder / name} is missing. Run: make test-kueue KUEUE=folder", 2)
    with Sandbox() as sandbox:
        sandbox.start()
        install(sandbox)
        start_kueue(sandbox, folder)
        sandbox.operator = Replica(sandbox)
        sandbox.operator.start()
        sandbox.operator.wait_until_leading()
        yield sandbox


@pytest.fixture
def kueue(scene):  # noqa: F811
    return RealKueue(scene)
