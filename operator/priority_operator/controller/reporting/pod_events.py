"""What preemptors and victims are told. Tenants read Events, so other namespaces show only kinds and UIDs."""

from priority_operator.client.events import Subject, reminder
from priority_operator.controller.reporting.write_queue import WriteQueue
from priority_operator.model.pods import Pod
from priority_operator.model.view import PODS
from priority_operator.planner.plan import Plan, Refusal
from priority_operator.planner.reasons import Reason, abridged, counted
from priority_operator.policy.record import PodRecord, Preemption, VictimRecord

# Refusals that are part of normal operation, and so no warning.
_EXPECTED = (Reason.WaitFor, Reason.AlreadyFits, Reason.GroupIncomplete)
_VICTIMS_NAMED = 8  # in one Event; the record has them all


class PodEvents:
    def __init__(self, writes: WriteQueue) -> None:
        self._writes = writes

    def evicted(self, record: Preemption, victim: VictimRecord) -> None:
        spec = record.spec
        verb = "Deleted, past its PodDisruptionBudget," if victim.broke_pdb else "Evicted"
        loss = f" {victim.job} {'fails' if victim.fails_job else 'stops'} with it." if victim.job else ""
        loss += f" {victim.lost_work:.2f} node-hours of work are lost." if round(victim.lost_work, 2) else ""
        message = (
            f"{verb} from node {spec.node} for {_as_seen_from(victim.namespace, spec.preemptor)} of priority "
            f"{spec.preemptor.priority}. This pod has priority {victim.priority}.{loss} {spec.reason}"
        )
        self._writes.event(_subject(victim), "Preempted", message, news=record.name, warning=True)

    def room_made(self, record: Preemption) -> None:
        spec = record.spec
        message = f"Made room on node {spec.node} by evicting {_victims(record)}. {spec.reason}"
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
        message = (
            f"Under Enforce, room would be made on node {record.spec.node} by evicting {_victims(record)}."
        )
        self._writes.event(_subject(record.spec.preemptor), "WouldPreempt", message, news=record.name)

    def refused(self, pod: Pod, refusal: Refusal, news: object) -> None:
        warning = refusal.reason not in _EXPECTED
        self._writes.paced_event(
            _subject(pod), "NotPreempting", refusal.describe(), news=news, warning=warning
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


def _victims(record: Preemption) -> str:
    namespace, victims = record.spec.preemptor.namespace, record.casualties
    names = tuple(_as_seen_from(namespace, victim) for victim in victims)
    jobs = {
        each.job if each.namespace == namespace else f"a {each.job.partition('/')[0]} job"
        for each in victims
        if each.job
    }
    stops = f", which stops {abridged(tuple(sorted(jobs)))}" if jobs else ""
    return f"{counted(len(victims), 'pod')} ({abridged(names, _VICTIMS_NAMED)}){stops}"
