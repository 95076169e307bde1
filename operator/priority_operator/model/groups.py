"""Pods that work together, by the marks that their frameworks put on them. To add a framework, add a row."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from priority_operator.model.wire import Labels

GROUP_LABEL = "priorityoperator.dev/group"
GROUP_SIZE = "priorityoperator.dev/group-size"
SIZE_LIMIT = 2500
# Volcano makes a PodGroup of this name for any pod that has none, a Deployment's for instance.
_AUTOMATIC = re.compile(r"podgroup-[0-9a-f-]{36}")


class Framework(NamedTuple):
    kind: str  # how a group is named to users
    label: str = ""  # members share this label, or
    annotation: str = ""  # this annotation, or else `spec.schedulingGroup`
    size: str = ""  # the annotation that gives the number of members
    leader: tuple[str, str] | None = None  # the label of the one pod that the others cannot do without
    leader_first: tuple[str, str] | None = None  # the label of a member that the others may wait for


# The first row that matches a pod decides.
FRAMEWORKS = (
    Framework("Group", GROUP_LABEL, size=GROUP_SIZE),
    Framework(
        "LeaderWorkerSet",
        "leaderworkerset.sigs.k8s.io/group-key",
        size="leaderworkerset.sigs.k8s.io/size",
        leader_first=("leaderworkerset.sigs.k8s.io/worker-index", "0"),
    ),
    Framework("Kubeflow", "training.kubeflow.org/job-name"),
    Framework("JobSet", "jobset.sigs.k8s.io/jobset-name"),
    Framework("Kueue", "kueue.x-k8s.io/pod-group-name", size="kueue.x-k8s.io/pod-group-total-count"),
    Framework("PodGroup", "scheduling.x-k8s.io/pod-group"),
    Framework("PodGroup", annotation="scheduling.k8s.io/group-name"),
    Framework("PodGroup"),
    Framework("Spark", "spark-app-selector", leader=("spark-role", "driver")),
    Framework("RayCluster", "ray.io/cluster", leader=("ray.io/node-type", "head")),
)
ANNOTATIONS = tuple(name for each in FRAMEWORKS for name in (each.annotation, each.size) if name)


class Group(msgspec.Struct, frozen=True, gc=False):
    """A pod's place in a group. The loss of a member or of the leader stops all; a follower's does not."""

    key: str  # "namespace/Kind/name"
    role: Literal["member", "leader", "follower"] = "member"
    size: int = 0  # 0 where it is not known
    goes_first: bool = False
    malformed: str = ""  # the annotation with a size that is none


def group_of(
    namespace: str, labels: Labels, annotations: Mapping[str, str], scheduling_group: str
) -> Group | None:
    if labels.get(GROUP_LABEL) == "none":
        return None
    for each in FRAMEWORKS:
        if each.label:
            name = labels.get(each.label)
        else:
            name = annotations.get(each.annotation) if each.annotation else scheduling_group
        if not name or _AUTOMATIC.fullmatch(name):
            continue
        key = f"{namespace}/{each.kind}/{name}"
        if each.leader:
            return Group(key, "leader" if each.leader in labels.items() else "follower")
        written = annotations.get(each.size, "").strip()
        size = int(written) if re.fullmatch("[0-9]{1,9}", written) else 0
        malformed = each.size if written and not size else ""
        first = bool(each.leader_first and each.leader_first in labels.items())
        return Group(key, "member", size, first, malformed)
    return None
