"""Scenarios on a cluster that is there already, with real kubelets and the operator in its pods."""

import os
from contextlib import contextmanager
from datetime import UTC, datetime

from priority_operator.sandbox import objects
from tests.support.installed import Installed
from tests.support.kube import ALL, until
from tests.support.scene import Scene

EXISTING = os.environ.get("PRIORITY_TEST_KUBECONFIG")


@contextmanager
def existing_scene():
    """The operator may neither crash nor log a traceback in it. A test that kills it updates `restarts`."""
    began, scene = datetime.now(UTC).isoformat(), ExistingScene(EXISTING).begin()
    scene.restarts = scene.installed.restarts()
    yield scene
    log = scene.installed.logs(f"--since-time={began}")
    print(log)
    scene.end()
    assert scene.installed.restarts() == scene.restarts
    assert "Traceback" not in log


class ExistingScene(Scene):
    """On given nodes. Each is cordoned until a test asks for one, and then cut down to size."""

    def begin(self):
        super().begin()
        self.installed = Installed(self)
        self._ballast = self.new_namespace()
        workers = [each for each in self.list("Node") if not each["spec"].get("taints")]
        self._workers = {each["metadata"]["name"]: each for each in workers}
        self._unused = sorted(self._workers)
        self._scale = min(1.0, *(self._spare(name) / 8000 for name in self._workers))
        for name in self._workers:
            self._cordon(name, True)
        return self

    def new_namespace(self, **labels):
        name = super().new_namespace(**labels)
        probe = objects.pod("probe", namespace=name)
        until(lambda: self.admits(probe) or "service account" not in self.refusal)  # a controller adds it
        return name

    def end(self):
        self.clear()
        for name in self._workers:
            self._cordon(name, None)
        until(lambda: not any(self.get("Node", name)["spec"].get("taints") for name in self._workers))

    def node(self, cpu=4):
        name = self._unused.pop()
        self.classes("n1000000000")
        ballast = f"{self._spare(name) - self._scaled(cpu)}m"
        self.create(objects.pod(name, "n1000000000", ballast, name, namespace=self._ballast))
        self._cordon(name, None)
        return name

    @contextmanager
    def all_nodes(self):
        """Opens every node at its full size for a while. Afterwards none is in use."""
        self.delete("Pod", namespace=self._ballast)
        for name in self._workers:
            self._cordon(name, None)
        yield
        self._unused = sorted(self._workers)
        for name in self._workers:
            self._cordon(name, True)

    def lose_node(self, name):
        self._cordon(name, True)
        self.delete("Pod", fieldSelector=f"spec.nodeName={name}", gracePeriodSeconds=0)

    def submit(self, name, class_name="", cpu=1, on="", **options):
        return super().submit(name, class_name, self.cpu(cpu), on, **options)

    def deploy(self, name, class_name, cpu, *arguments, **options):
        super().deploy(name, class_name, self.cpu(cpu), *arguments, **options)

    def cpu(self, cpu):
        """What to request on these nodes, for this many of a scenario's CPUs."""
        return f"{self._scaled(cpu)}m"

    def _scaled(self, cpu):
        return round(_millis(cpu) / 100) * int(100 * self._scale)

    def _spare(self, name):
        pods = self.list(
            "Pod", ALL, fieldSelector=f"spec.nodeName={name},status.phase!=Succeeded,status.phase!=Failed"
        )
        containers = [each for pod in pods for each in pod["spec"]["containers"]]
        used = sum(_millis(each["resources"].get("requests", {}).get("cpu", 0)) for each in containers)
        return _millis(self._workers[name]["status"]["allocatable"]["cpu"]) - used

    def _cordon(self, name, value):
        self.patch("Node", name, {"spec": {"unschedulable": value}})


def _millis(cpu):
    return int(cpu[:-1]) if str(cpu).endswith("m") else round(float(cpu) * 1000)
