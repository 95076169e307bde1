"""What preemptors and victims are told. Tenants read Events, so other namespaces show only kinds and UIDs."""

from priority_operator.client.events import Subject, reminder
from priority_operator.controller.reporting.write_queue import WriteQueue
from priority_operator.model.names import shortened
from priority_operator.model.pods import Pod
from priority_operator.model.view import PODS
from priority_operator.planner.advice import told_to_owner
from priority_operator.planner.plan import Plan, Refusal
from priority_operator.planner.reasons import Reason, abridged, counted
from priority_operator.policy.record import PodRecord, Preemption, VictimRecord

# Refusals that are part of normal operation, and so no warning.
_EXPECTED = (Reason.WaitFor, Reason.AlreadyFits, Reason.GroupIncomplete, Reason.ReplacesMovedPod)
_VICTIMS_NAMED = 8  # in one Event; the record has them all


class PodEvents:
    def __init__(self, writes: WriteQueue) -> None:
        self._writes = writes

    def evicted(self, record: Preemption, victim: VictimRecord) -> None:
        verb = "Deleted, past its PodDisruptionBudget," if victim.broke_pdb else "Evicted"
        message = (
            f"{verb} from node {record.spec.node} for {_preemptor(record, victim)}. "
            f"This pod has priority {victim.priority}.{_loss(victim)} {record.spec.reason}"
        )
        self._writes.event(_subject(victim), "Preempted", message, news=record.name, warning=True)

    def detached(self, record: Preemption, victim: VictimRecord) -> None:
        message = (
            f"Its room is needed for {_preemptor(record, victim)}, so a replacement is starting elsewhere. "
            "This pod runs on until that is available."
        )
        self._writes.event(_subject(victim), "Moving", message, news=record.name)

    def moving(self, record: Preemption) -> None:
        spec = record.spec
        message = (
            f"Making room on node {spec.node} by {_deeds(record, spec.victims)}. Replacements start first."
        )
        self._writes.event(_subject(spec.preemptor), "Moving", message, news=record.name)

    def moved(self, record: Preemption, victim: VictimRecord, place: str, replacement: Pod | None) -> None:
        assert victim.move
        message = f"Moved from node {victim.move.from_node} for {_preemptor(record, victim)}."
        if not victim.starts_first:
            message += f" Room is held for its replacement on node {place}.{_loss(victim)}"
        elif replacement:
            message += f" Pod {replacement.name} on node {replacement.node} has taken over."
        self._writes.event(
            _subject(victim), "Moved", message, news=record.name, warning=not victim.starts_first
        )

    def move_undone(self, pod: Pod, taken_back: bool) -> None:
        then = (
            "It belongs to its ReplicaSet again."
            if taken_back
            else "Its ReplicaSet is gone, so it was evicted."
        )
        message = f"Its move is off. {then}"
        self._writes.paced_event(_subject(pod), "MoveUndone", message, news=reminder(), warning=False)

    def stays_detached(self, pod: Pod, cause: str) -> None:
        message = (
            f"It was detached for a move, and can be neither given back nor evicted: {shortened(cause)} "
            "Delete it, or its PodDisruptionBudget, if its Deployment is gone."
        )
        self._writes.paced_event(_subject(pod), "StillDetached", message, news=reminder(), warning=True)

    def room_made(self, record: Preemption) -> None:
        spec = record.spec
        message = f"Made room on node {spec.node} by {_deeds(record, record.casualties)}. {spec.reason}"
        self._writes.event(_subject(spec.preemptor), "Preempting", message, news=record.name)

    def room_held(self, pod: Pod, node: str, plan: Plan) -> None:
        self._writes.event(_subject(pod), "RoomHeld", f"Holding room on node {node}. {plan.why}")

    def failed(self, record: Preemption) -> None:
        message = f"The plan for node {record.spec.node} failed: {record.status.message}"
        self._writes.event(_subject(record.spec.preemptor), "PreemptionFailed", message, warning=True)

    def lacks_permission(self, pod: Pod) -> None:
        message = f"Nothing is evicted: {Reason.LacksPermission.value}."
        self._writes.event(_subject(pod), "PermissionDenied", message, warning=True)

    def not_recorded(self, pod: Pod) -> None:
        message = f"Nothing is evicted: {Reason.NotRecorded.value}."
        self._writes.event(_subject(pod), "NotRecorded", message, news=reminder(), warning=True)

    def would_preempt(self, record: Preemption) -> None:
        deeds = _deeds(record, record.casualties)
        message = f"Under Enforce, room would be made on node {record.spec.node} by {deeds}."
        self._writes.event(_subject(record.spec.preemptor), "WouldPreempt", message, news=record.name)

    def refused(self, pod: Pod, refusal: Refusal, news: object) -> None:
        warning = refusal.reason not in _EXPECTED
        self._writes.paced_event(
            _subject(pod), "NotPreempting", told_to_owner(refusal), news=news, warning=warning
        )

    def plans_withdrawn(self, pod: Pod, ending: Reason) -> None:
        message = (
            f"Several plans for it have fallen through, the last because {ending.value}. More will be made."
        )
        self._writes.paced_event(_subject(pod), "PlansWithdrawn", message, news=reminder(), warning=True)

    def malformed(self, pod: Pod, annotation: str) -> None:
        message = f"Annotation {annotation} is ignored: a size is a whole number from 1; a time is RFC 3339."
        self._writes.paced_event(_subject(pod), "MalformedAnnotation", message, news=annotation, warning=True)


def _subject(pod: Pod | PodRecord) -> Subject:
    return Subject(PODS, pod.namespace, pod.name, pod.uid)


def _as_seen_from(namespace: str, pod: PodRecord) -> str:
    return f"pod {pod.name}" if pod.namespace == namespace else f"pod with UID {pod.uid}"


def _preemptor(record: Preemption, victim: VictimRecord) -> str:
    pod = record.spec.preemptor
    return f"{_as_seen_from(victim.namespace, pod)} of priority {pod.priority}"


def _loss(victim: VictimRecord) -> str:
    job = f" {victim.job} {'fails' if victim.fails_job else 'stops'} with it." if victim.job else ""
    return job + (
        f" {victim.lost_work:.2f} node-hours of work are lost." if round(victim.lost_work, 2) else ""
    )


def _deeds(record: Preemption, victims: tuple[VictimRecord, ...]) -> str:
    namespace = record.spec.preemptor.namespace
    by_verb = {
        "moving": [each for each in victims if each.move],
        "evicting": [each for each in victims if not each.move],
    }
    return " and ".join(f"{verb} {_victims(namespace, pods)}" for verb, pods in by_verb.items() if pods)


def _victims(namespace: str, victims: list[VictimRecord]) -> str:
    names = tuple(_as_seen_from(namespace, victim) for victim in victims)
    jobs = {
        each.job if each.namespace == namespace else f"a {each.job.partition('/')[0]} job"
        for each in victims
        if each.job
    }
    stops = f", which stops {abridged(tuple(sorted(jobs)))}" if jobs else ""
    return f"{counted(len(victims), 'pod')} ({abridged(names, _VICTIMS_NAMED)}){stops}"
