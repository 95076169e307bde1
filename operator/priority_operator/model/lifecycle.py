"""What a pod's manifest says about stopping it: how long that takes, and what stops with it."""

from datetime import datetime
from functools import lru_cache

import msgspec

from priority_operator.model.deployments import DETACHED_SUFFIX, HASH_LABEL
from priority_operator.model.frameworks import ANNOTATIONS, OWNERS_WITH_VARIABLES, VARIABLES
from priority_operator.model.groups import Group, fails_owner, find_marks, group_of
from priority_operator.model.names import shortened
from priority_operator.model.pod_wire import CHECKPOINTED_AT, PodWire, Spec
from priority_operator.model.wire import Labels, Wire

_SHARED_LIFECYCLES = 4096  # workloads whose pods arrive mixed, as in a list; past that they share less memory


class Lifecycle(msgspec.Struct, frozen=True, gc=False):
    workload: str = ""  # "namespace/Kind/name" of its controller; a Deployment is one across its ReplicaSets
    grace: int = 30
    pause_only: bool = False  # of negative priority, and with no image but `pause`
    index_failures: int = 0  # how often its index of an indexed Job has failed before
    bad_checkpoint: bool = False
    group: Group | None = None
    fails_owner: bool = False  # its run, such as an Argo Workflow, fails for good when it goes
    pod_group: str = ""  # "namespace/name" of the PodGroup in `spec.schedulingGroup`
    scheduler: str = "default-scheduler"
    pinned: bool = False  # it was made with a `nodeName`, so its replacement would be too
    adopted: bool = False  # by a ReplicaSet; once detached, its `generateName` would not lead back to that
    detached: bool = False  # from its ReplicaSet, while it is moved

    @property
    def job(self) -> str:
        return self.workload if "/Job/" in self.workload else ""

    @property
    def gang(self) -> Group | None:
        """Its group, if its members need each other and not only a leader."""
        return self.group if self.group and self.group.role == "member" else None

    def same_gang(self, other: Lifecycle) -> bool:
        return bool(self.gang and other.gang and self.gang.key == other.gang.key)

    @property
    def units(self) -> list[str]:
        """The keys of its Job and its group, which may be lost with it."""
        return [key for key in (self.job, self.group and self.group.key) if key]

    @property
    def malformed(self) -> list[str]:
        """The annotations that are ignored."""
        return [CHECKPOINTED_AT] * self.bad_checkpoint + list(self.group.malformed if self.group else ())


# A plain tuple, since one is made for every pod that is decoded.
type Marks = tuple[int, bool, str, str, bool, str, tuple[str, ...], dict[str, str] | None, str, bool, bool]


def marks_of(wire: PodWire, owner: str, checkpoint: float | None) -> Marks:
    """All that a lifecycle depends on but for the labels, which are decoded only once for each template."""
    spec, notes = wire.spec, wire.metadata.annotations
    return (
        spec.termination_grace_period_seconds,
        spec.priority < 0 and _only_pauses(spec),
        owner,
        notes.index_failures,
        checkpoint is None,
        spec.scheduling_group.pod_group_name,
        notes.of_frameworks,
        _variables(spec) if owner.startswith(OWNERS_WITH_VARIABLES) else None,
        spec.scheduler_name,
        wire.metadata.named_its_node,
        owner.startswith("ReplicaSet/") and owner.partition("/")[2] != wire.metadata.generate_name[:-1],
    )


def read_lifecycle(namespace: str, labels: Labels, marks: Marks) -> Lifecycle:
    grace, pause_only, owner, failures, bad_checkpoint, pod_group, annotations, variables = marks[:8]
    scheduler, pinned, adopted = marks[8:]
    found = find_marks(owner, labels, dict(zip(ANNOTATIONS, annotations, strict=False)), variables or {})
    revision = labels.get(HASH_LABEL, "")
    suffix = "-" + revision.removesuffix(DETACHED_SUFFIX)
    if owner.startswith("ReplicaSet/") and owner.endswith(suffix):
        owner = "Deployment" + owner.removeprefix("ReplicaSet").removesuffix(suffix)
    return _shared(
        Lifecycle(
            workload=owner and f"{namespace}/{shortened(owner)}",
            grace=grace,
            pause_only=pause_only,
            index_failures=int(failures[:9]) if failures.isdecimal() else 0,
            bad_checkpoint=bad_checkpoint,
            group=group_of(namespace, found),
            fails_owner=fails_owner(found),
            pod_group=pod_group and f"{namespace}/{pod_group}",
            scheduler=shortened(scheduler),
            pinned=pinned,
            adopted=adopted,
            detached=revision.endswith(DETACHED_SUFFIX),
        )
    )


@lru_cache(maxsize=_SHARED_LIFECYCLES)
def _shared(lifecycle: Lifecycle) -> Lifecycle:
    """One copy for all templates: each pod of a StatefulSet or an indexed Job has a template of its own."""
    return lifecycle


def read_checkpoint(text: str) -> float | None:
    """None if it is no RFC 3339 time."""
    try:
        moment = msgspec.convert(text.strip(), datetime)
    except msgspec.ValidationError:
        return None
    return moment.timestamp() if moment.tzinfo else None


def _only_pauses(spec: Spec) -> bool:
    images = (str(each.image, "utf-8").strip('"') for each in spec.containers + spec.init_containers)
    return all(image.partition("@")[0].rpartition("/")[2].partition(":")[0] == "pause" for image in images)


class _Variable(Wire, frozen=True):
    name: str = ""
    value: str = ""


_decode_variables = msgspec.json.Decoder(tuple[_Variable, ...] | None).decode


def _variables(spec: Spec) -> dict[str, str]:
    found = (each for container in spec.containers for each in _decode_variables(container.env) or ())
    return {each.name: each.value for each in found if each.name in VARIABLES}
