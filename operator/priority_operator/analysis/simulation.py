"""Plays events forward on a draft, following every replacement to its end."""

import heapq
import itertools
from typing import Any

import msgspec
from msgspec.structs import replace

from priority_operator.analysis.stock import emptiest, stock_victims
from priority_operator.model.disruptions import PdbCount
from priority_operator.model.pods import Pod, Template, Waiting
from priority_operator.model.store import Store
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.planner.fit import Fit
from priority_operator.planner.loss import losses
from priority_operator.planner.plan import Refusal
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.priority import allowance, breaches, class_on_admission, enforced


class Fate(msgspec.Struct, rename="camel", omit_defaults=True):
    """What becomes of one pod, or of the replacement that stands in for it."""

    pod: str
    priority: int
    outcome: str  # Placed, Moved, Pending, or Lost when nothing replaces it
    origin: str = ""
    node: str = ""
    evicted_by: str = ""
    evicted_for: str = ""
    broke_pdb: bool = False
    lost_work: float = 0
    why: str = ""


class Simulation:
    def __init__(self, draft: Draft) -> None:
        draft.detach()
        self._draft, self._now = draft, draft.now
        self.fates: dict[str, Fate] = {}
        self._queue: list[tuple[int, int, str]] = []
        self._order = itertools.count()
        self._readmitted: dict[Template, Template | str] = {}
        self._missed_by_pdbs: set[str] = set()

    @property
    def cluster(self) -> Cluster:
        return self._draft.cluster

    def change(self, store: Store[Any], key: str, value: Any) -> None:
        self._draft.put(store.kind.name, key, value)

    def lose_nodes(self, names: list[str]) -> None:
        for name in names:
            self.change(self.cluster.nodes, name, None)
            for pod in self.cluster.running.pods_on(name):
                if pod.template.owner_kind in ("DaemonSet", "Node") or pod.deadline:
                    self.change(self.cluster.pods, pod.key, None)
                else:
                    self._displace(pod)

    def submit(self, pod: Pod) -> None:
        """Takes a pod as its controller would send it, through admission."""
        fate = self.fates.setdefault(pod.key, Fate(pod.key, pod.priority, "Pending"))
        if pod.template not in self._readmitted:
            self._readmitted[pod.template] = _admitted(self.cluster, pod.template)
        template = self._readmitted[pod.template]
        if isinstance(template, str):
            fate.outcome, fate.node, fate.why = "Lost", "", template
            return
        waiting = Waiting(since=1, shortage=True, unmodelled=pod.waiting.unmodelled if pod.waiting else ())
        self.adopt(
            Pod(
                f"simulated-{next(self._order)}",
                pod.name,
                template,
                pod.owner,
                "",
                self._now,
                waiting=waiting,
            )
        )

    def adopt(self, pod: Pod) -> None:
        """Takes a pod that is already Pending. Time is taken to pass, so its `waitFor` is over."""
        assert pod.waiting
        self.change(self.cluster.pods, pod.key, replace(pod, waiting=replace(pod.waiting, since=1)))
        fate = self.fates.setdefault(pod.key, Fate(pod.key, pod.priority, "Pending"))
        fate.priority, fate.outcome, fate.node = pod.priority, "Pending", ""
        heapq.heappush(self._queue, (-pod.priority, next(self._order), pod.key))

    def settle(self) -> list[Fate]:
        """Pods that found no room try again as long as others do, since that can bring a PDB back."""
        stranded: list[tuple[int, int, str]] = []
        while self._queue:
            progress = False
            while self._queue:
                entry = heapq.heappop(self._queue)
                pod = self.cluster.pods.get(entry[2])
                if not pod or pod.node:  # a manifest has replaced its workload
                    continue
                if self._place(pod):
                    progress = progress or bool(stranded)
                else:
                    stranded.append(entry)
            if progress:
                self._queue, stranded = sorted(stranded), []
        return sorted(self.fates.values(), key=lambda fate: (-fate.priority, fate.pod))

    def _place(self, pod: Pod) -> bool:
        draft = self._draft
        with draft.trial():
            draft.release(pod)
            answer = draft.memo(("simulated", pod.template), lambda: self._decide(draft, pod))
        fate = self.fates[pod.key]
        if isinstance(answer, str):
            fate.why = answer
            return False
        node, victims, by = answer
        for victim in victims:
            self._displace(victim, by, pod.key)
        self.change(
            self.cluster.pods,
            pod.key,
            replace(pod, node=node, waiting=None, phase="Running", ready=True, started=self._now),
        )
        if pod.key in self._missed_by_pdbs:
            self._missed_by_pdbs.remove(pod.key)
            self._change_health(pod, 1)
        fate.outcome, fate.node, fate.why = "Moved" if fate.origin else "Placed", node, ""
        return True

    def _decide(self, draft: Draft, pod: Pod) -> tuple[str, list[Pod], str] | str:
        fit = Fit(draft, pod.template)
        if fit.as_is.any():
            return emptiest(draft, fit.as_is), [], ""
        if not pod.template.never_preempts:
            victims = stock_victims(draft, pod, fit)
            return (
                (victims[0].node, victims, "Scheduler")
                if victims
                else "No lower-priority pods would make room."
            )
        decision = decide_for(draft, pod)
        if isinstance(decision, Refusal):
            return decision.describe(with_names=True)
        own = next(each for each in decision.assignments if each.pod.uid == pod.uid)
        return own.node, [victim.pod for victim in own.victims], "Operator"

    def _displace(self, pod: Pod, by: str = "", preemptor: str = "") -> None:
        fate = self.fates.setdefault(pod.key, Fate(pod.key, pod.priority, "Lost", origin=pod.node))
        fate.outcome, fate.node, fate.evicted_by, fate.evicted_for = "Lost", "", by, preemptor
        fate.lost_work += round(
            losses(self._draft).victims([self.cluster.running.rows[pod.uid]])[0].lost_work, 6
        )
        pdbs = [each.key for each in self.cluster.pdb_index.over(pod.template)]
        fate.broke_pdb |= bool(by and PdbCount(self.cluster.pdbs).take(pod, pdbs))
        self.change(self.cluster.pods, pod.key, None)
        if pod.ready:
            self._missed_by_pdbs.add(pod.key)
            self._change_health(pod, -1)
        if pod.template.owner_kind in ("", "Node"):
            fate.why = "It has no controller to replace it."
        else:
            self.submit(pod)

    def _change_health(self, pod: Pod, change: int) -> None:
        for pdb in self.cluster.pdb_index.over(pod.template):
            healthy = pdb.status.current_healthy + change
            status = replace(
                pdb.status, current_healthy=healthy, disruptions_allowed=healthy - pdb.status.desired_healthy
            )
            self.change(self.cluster.pdbs, pdb.key, replace(pdb, status=status))


def _admitted(cluster: Cluster, template: Template) -> Template | str:
    """The pod as admission would leave it, or why it would be refused."""
    asked_for = "" if template.class_was_defaulted else template.class_name
    given = class_on_admission(cluster, template.namespace, asked_for)
    if asked_for and not given:
        return f"It is refused: class {asked_for} does not exist."
    if given and (broken := enforced(breaches(cluster, template.namespace, asked_for, given.value))):
        return f"It is refused: {allowance(broken[0])}."
    traits = (given.name, given.value, given.preemption_policy == "Never") if given else ("", 0, False)
    if traits == (template.class_name, template.priority, template.never_preempts):
        return template
    name, priority, never = traits
    return replace(
        template, class_name=name, priority=priority, never_preempts=never, class_was_defaulted=not asked_for
    )
