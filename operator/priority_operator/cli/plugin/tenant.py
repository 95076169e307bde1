"""`explain` and `history` for a user with rights in one namespace only."""

from typing import TYPE_CHECKING

from priority_operator.analysis.explain.explanation import introduction
from priority_operator.analysis.explain.pod_events import (
    ABOUT_MOVES,
    EVICTED,
    MADE_ROOM,
    MOVED,
    Event,
    PodEvent,
    pod_events,
)
from priority_operator.analysis.history.totals import Query
from priority_operator.cli.plugin import options
from priority_operator.cli.plugin.options import Failure, Format
from priority_operator.cli.plugin.terminal import dump, paragraph, say, short_time, table
from priority_operator.model.store import Store
from priority_operator.model.view import EVENTS, reader
from priority_operator.planner.reasons import abridged, counted

if TYPE_CHECKING:
    from priority_operator.cli.plugin.source import Source


def explain_from_events(source: Source, key: str, unseen: list[str], output: Format) -> int:
    namespace = key.partition("/")[0]
    events = [each for each in _events(source, namespace) if each.pod == key]
    pod = source.cluster.pods.get(key)
    if not pod and not events:
        raise Failure(f"there is no unfinished pod {key}, and no Event tells of its eviction")
    state = "Gone" if not pod else "Pending" if pod.waiting else "Running"
    summary = [introduction(pod)] if pod else []
    if pod and pod.nominated:
        summary.append(f"Room is held for it on node {pod.nominated}.")
    if pod and pod.uid in source.cluster.detached:
        summary.append(
            "It is detached from its ReplicaSet for a move, and runs on until its replacement is available."
        )
    # The latest of each kind. What kept a pod waiting is of no interest once it has a node.
    current = [each for each in events if not pod or each.uid == pod.uid or each.reason in (EVICTED, MOVED)]
    latest = {
        each.reason: each
        for each in current
        if state == "Pending" or each.reason in (EVICTED, MADE_ROOM, *ABOUT_MOVES)
    }
    events, node = sorted(latest.values(), key=lambda each: each.time), pod.node if pod else ""
    if output is Format.text:
        paragraph(f"{key}: {state}{f' on node {node}' if node else ''}")
        paragraph(" ".join(summary))
        _print(events, namespace, unseen)
    else:
        dump(
            {
                "pod": key,
                "state": state,
                "summary": summary,
                "node": node,
                "events": events,
                "unseen": unseen,
            },
            output,
        )
    return options.FINDINGS if pod and pod.waiting and not pod.nominated else options.CLEAN


def history_from_events(source: Source, query: Query, unseen: list[str], output: Format) -> None:
    """An Event names no workload, so that is told by the start of the pod's name."""
    prefix = f"{query.namespace}/{query.workload.rpartition('/')[2]}".lower()
    events = [
        each
        for each in _events(source, query.namespace)
        if each.reason in (EVICTED, MOVED, MADE_ROOM) and query.since <= each.time.timestamp() <= query.until
        if not query.workload or f"{each.pod}-".startswith(f"{prefix}-")
    ]
    if output is not Format.text:
        dump({"events": events, "unseen": unseen}, output)
        return
    evicted = len({each.uid for each in events if each.reason == EVICTED})
    moved = len({each.uid for each in events if each.reason == MOVED})
    others = f" and {counted(moved, 'moved pod')}" * bool(moved)
    paragraph(f"Events tell of {counted(evicted, 'evicted pod')}{others} in namespace {query.namespace}.")
    _print(events, query.namespace, unseen)


def _events(source: Source, namespace: str) -> list[PodEvent]:
    events = Store(EVENTS, reader(Event))
    source.load(source.cluster.pods, events, namespace=namespace)
    return pod_events(events.values(), source.cluster.pods.values())


def _print(events: list[PodEvent], namespace: str, unseen: list[str]) -> None:
    if events:
        say("")
        rows = (
            (short_time(each.time.timestamp()), each.pod.partition("/")[2], each.by, each.reason)
            for each in events
        )
        table(("TIME (UTC)", "POD", "BY", "EVENT"), rows, (each.message for each in events))
    say("")
    paragraph(
        f"This comes from the pods and Events of namespace {namespace}, and Events usually last an hour. "
        f"You cannot list {abridged(tuple(unseen), 4)} across the cluster, so other namespaces, "
        "older evictions and lost work are not shown."
    )
