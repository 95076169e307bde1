"""The cases that `make test` plays with Kueue's marks, and those marks themselves, beside a real Kueue."""

import pytest

from tests.integration.test_kueue import TestBesideKueue  # noqa: F401
from tests.support.kube import until
from tests.support.kueue import PREFIX, marks

# These hold names and hashes of Kueue's choosing.
_VARYING = (
    "workload",
    "prebuilt-workload-name",
    "pod-group-name",
    "role-hash",
    "podset",
    "cluster-queue-name",
)


def comparable(found):
    return {key: None if key in _VARYING else value for key, value in found.items()}


@pytest.mark.parametrize("kind", ["Job", "Pod", "StatefulSet", "Deployment"])
def test_its_pods_carry_the_marks_that_the_other_tests_use(scene, kueue, kind):
    scene.node(cpu=8)
    kueue.submit(kind, "work", "p1", 2)
    for pod in until(lambda: len(found := scene.replicas("work")) == 2 and found):
        seen = [
            {
                key.removeprefix(PREFIX): value
                for key, value in pod["metadata"][field].items()
                if PREFIX in key
            }
            for field in ("labels", "annotations")
        ]
        assert list(map(comparable, seen)) == list(map(comparable, marks(kind, "work", 2)))
        assert kind != "Job" or seen[0]["podset"] == "main"
