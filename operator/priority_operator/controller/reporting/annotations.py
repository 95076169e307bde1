"""Tells owners of annotations on their pods that cannot be read, and so are ignored."""

import asyncio

from priority_operator.controller.reporting.pod_events import PodEvents
from priority_operator.controller.waking import observing
from priority_operator.model.pods import Pod
from priority_operator.policy.cluster import Cluster


async def report_malformed_annotations(cluster: Cluster, events: PodEvents) -> None:
    def check(old: Pod | None, new: Pod | None) -> None:
        if new and not (old and old.template is new.template):
            for annotation in new.template.lifecycle.malformed:
                events.malformed(new, annotation)

    templates = (*cluster.running.templates.slots, *cluster.pending)
    for pod in cluster.pods.values() if any(each.lifecycle.malformed for each in templates) else ():
        check(None, pod)
    with observing(check, cluster.pods):
        await asyncio.Future()
