"""How a workload's controller gets from the pods that it has to those that a manifest asks for."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from priority_operator.analysis.inputs.inventory import WorkloadId
from priority_operator.analysis.simulation.baseline import Origin
from priority_operator.analysis.simulation.replica import Replica
from priority_operator.analysis.simulation.run import SimulationRun
from priority_operator.model.deployments import Deployment
from priority_operator.model.pods import Pod

type Model = tuple[Pod, Origin]


class Scaling(NamedTuple):
    """Pods that are all alike, as of a Deployment or a Job."""

    workload: WorkloadId
    model: Model
    replicas: int
    renews: bool = False
    surge: int = 0
    unavailable: int = 0
    deployment: Deployment | None = None  # as the operator sees it once it is rolled out

    def start(self, run: SimulationRun) -> None:
        old = run.replicas_of(self.workload)
        run.resize(self.workload, self.model[0].template, self.replicas - len(old))
        names = _free_names(run, self.model[0])

        def create(pod: Pod, origin: Origin) -> Replica:
            return run.create(pod.named(next(names)) if pod.owner else pod, origin)

        # A Deployment scales the pods that it has, and only then rolls them.
        like = (old[0].model, old[0].origin) if old else self.model
        for replica in _first_to_go(run, old)[: max(0, len(old) - self.replicas)]:
            run.retire(replica)
        rolls = self.renews and bool(old)
        old = [each for each in old if each.wanted]
        if not (rolls and self.unavailable >= self.replicas):
            old += [create(*like) for _ in range(self.replicas - len(old))]
        if rolls:
            run.controllers.append(self._roller(run, old, lambda: create(*self.model)))
        if self.deployment:
            self._show_progress(run, self.deployment, old if rolls else [])

    def _show_progress(self, run: SimulationRun, deployment: Deployment, old: list[Replica]) -> None:
        """No pod is moved in mid-rollout, which lasts until all are new and run. Scaling is no rollout."""
        before = run.baseline.cluster.deployments.get(deployment.key)
        rolling = self.renews or not (before and before.steady)
        run.show_deployment(replace(deployment, steady=False) if rolling else deployment)
        ran = sum(bool(each.node) for each in run.baseline.pods_of[self.workload])

        def step() -> bool:
            nonlocal rolling
            if rolling and not old and ran + run.gained[self.workload] >= self.replicas:
                rolling = False
                run.show_deployment(deployment)
            return False

        run.controllers.append(step)

    def _roller(
        self, run: SimulationRun, old: list[Replica], create: Callable[[], Replica]
    ) -> Callable[[], bool]:
        new: list[Replica] = []

        def step() -> bool:
            missing = min(self.replicas + self.surge - len(old), self.replicas) - len(new)
            new.extend(create() for _ in range(missing))
            if missing > 0 or not old:
                return missing > 0
            spare = len(old) + sum(each.runs for each in new) - (self.replicas - self.unavailable)
            going = _first_to_go(run, old)[: max(0, spare)]
            for replica in going:
                run.retire(replica, awaited=self.unavailable >= self.replicas and not self.surge)
            old[:] = [each for each in old if each.wanted]
            return bool(going)

        return step


class PodByPod(NamedTuple):
    """Pods that each have a place of their own, as of a StatefulSet or a DaemonSet, and change in turn."""

    workload: WorkloadId
    changes: list[tuple[Pod | None, Model | None]]  # the old pod, and the new
    at_once: int
    surges: bool = False
    creates_in_turn: bool = False

    def start(self, run: SimulationRun) -> None:
        turns: list[tuple[Replica | None, Replica | Model]] = []
        for old, new in self.changes:
            if old and new:
                turns.append((run.replica_of(old), new))
            elif old:
                run.resize(self.workload, old.template, -1)
                run.retire(run.replica_of(old))
            elif new:
                run.resize(self.workload, new[0].template, 1)
                replica = run.create(*new, held_back="It waits for the pod before it." * self.creates_in_turn)
                turns += [(None, replica)] * self.creates_in_turn
        run.resized[self.workload] += 0
        under_way: list[tuple[Replica | None, Replica]] = []
        turns.reverse()

        def step() -> bool:
            done = [each for each in under_way if each[1].runs]
            for each in done:
                under_way.remove(each)
                if each[0] and each[0].wanted:
                    run.retire(each[0])
            if len(under_way) >= self.at_once or not turns:
                return bool(done)
            old, new = turns.pop()
            if isinstance(new, Replica):
                run.submit(new)
            else:
                if old and not self.surges:
                    run.retire(old)
                new = run.create(*new)
            under_way.append((old, new))
            return True

        run.controllers.append(step)


class PodsRefused(NamedTuple):
    """A workload that the change leaves unable to make pods. It fails even while its old ones run."""

    workload: WorkloadId
    priority: int
    why: str

    def start(self, run: SimulationRun) -> None:
        run.refused[self.workload] = self.priority, self.why


class Rollout(Protocol):
    @property
    def workload(self) -> WorkloadId: ...

    def start(self, run: SimulationRun) -> None: ...


def _free_names(run: SimulationRun, model: Pod) -> Iterator[str]:
    for index in count():
        key = f"{model.key}-{index}"
        if key not in run.replicas and key not in run.baseline.cluster.pods:
            yield f"{model.name}-{index}"


def _first_to_go(run: SimulationRun, replicas: list[Replica]) -> list[Replica]:
    """Those that do not run, then those on the most crowded node, then the youngest."""
    crowds = Counter(each.pod.node for each in replicas if each.pod)

    def order(replica: Replica) -> tuple[float, ...]:
        if not (replica.pod and replica.runs):
            return (0,)
        return (1, -crowds[replica.pod.node], -replica.pod.started) if run.variation.likeliest else (1,)

    return sorted(run.variation.shuffled(replicas), key=order)
