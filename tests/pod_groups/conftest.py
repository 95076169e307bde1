"""`make test-pod-groups` runs these tests. They need the programs of Kubernetes 1.36."""

import pytest

from priority_operator.sandbox.control_plane import Options, Sandbox
from priority_operator.sandbox.install import Replica, install
from tests.integration.conftest import scene  # noqa: F401

GATES = ("GenericWorkload", "GangScheduling", "WorkloadWithJob", "TopologyAwareWorkloadScheduling")


@pytest.fixture(scope="session")
def shared():
    """The sandbox on which `scene` builds."""
    with Sandbox(Options(feature_gates=",".join(f"{each}=true" for each in GATES))) as sandbox:
        sandbox.start()
        install(sandbox)
        sandbox.operator = Replica(sandbox)
        sandbox.operator.start()
        sandbox.operator.wait_until_leading()
        yield sandbox
