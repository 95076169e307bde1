"""Kubernetes' own PodGroups, which pods name in `spec.schedulingGroup`.

The view writes what a PodGroup says into the templates of its pods. So the planner knows one kind of group.
"""

from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec
from msgspec.structs import replace

from priority_operator.model.groups import Group
from priority_operator.model.pods import Pod, Template
from priority_operator.model.store import Json, Kind
from priority_operator.model.wire import Named, Wire

# Kubernetes 1.37 serves the first two versions, and 1.36 the last.
POD_GROUPS = Kind(
    "scheduling.k8s.io/v1beta1",
    "PodGroup",
    "podgroups",
    optional=True,
    older=("scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1alpha2"),
)
_UNDERSTOOD = {
    *("schedulingPolicy", "disruptionMode"),
    *("podGroupTemplateRef", "workloadRef", "priorityClassName", "priority", "preemptionPolicy"),
}
_PREFIX = "a PodGroup "  # of all that this module adds to `Waiting.unmodelled`


class PodGroup(msgspec.Struct, frozen=True, gc=False):
    key: str
    min_count: int = 0  # 0 under the `basic` policy
    falls_together: bool = False  # its `disruptionMode` says so
    unmodelled: tuple[str, ...] = ()


class _Gang(Wire, frozen=True):
    min_count: int = 0


class _Policy(Wire, frozen=True):
    gang: _Gang = _Gang()


class _Spec(Wire, frozen=True):
    scheduling_policy: _Policy = _Policy()
    disruption_mode: str | dict[str, object] | None = None  # a word in 1.36, an object from 1.37


class _PodGroup(Named, frozen=True):
    spec: dict[str, object] = {}


def read_pod_group(json: Json) -> PodGroup:
    wire = msgspec.json.decode(json, type=_PodGroup)
    spec = msgspec.convert(wire.spec, _Spec)
    mode = spec.disruption_mode
    unknown = sorted(name for name, value in wire.spec.items() if value and name not in _UNDERSTOOD)
    return PodGroup(
        wire.key,
        spec.scheduling_policy.gang.min_count,
        falls_together=mode == "PodGroup" or (isinstance(mode, dict) and "all" in mode),
        unmodelled=tuple(f"{_PREFIX}with spec.{name}" for name in unknown),
    )


def joined(pod: Pod, pod_group: PodGroup | None) -> Pod:
    """The pod as a member of its PodGroup, whatever that has said before."""
    if pod_group is None:
        # The scheduler does not try such a pod. One that runs already is priced as if all fell together.
        pod_group = PodGroup(pod.template.lifecycle.pod_group, 0, True, (f"{_PREFIX}that cannot be found",))
    waiting = pod.waiting
    if waiting:
        own = tuple(each for each in waiting.unmodelled if not each.startswith(_PREFIX))
        waiting = replace(waiting, unmodelled=own + pod_group.unmodelled)
    return replace(pod, template=_template(pod.template, pod_group), waiting=waiting)


# Like pods share one template here too. Each of these remembers the template that was decoded.
_joined: WeakValueDictionary[tuple[Template, Group], Template] = WeakValueDictionary()
_decoded: WeakKeyDictionary[Template, Template] = WeakKeyDictionary()


def _template(template: Template, pod_group: PodGroup) -> Template:
    decoded = _decoded.get(template, template)
    if pod_group.min_count <= 1 and not pod_group.falls_together:
        return decoded  # each pod can run alone
    group = _gang(decoded.lifecycle.group, pod_group)
    found = _joined.get((decoded, group))
    if found is None:
        found = _joined[decoded, group] = replace(decoded, lifecycle=replace(decoded.lifecycle, group=group))
        _decoded[found] = decoded
    return found


def _gang(marked: Group | None, pod_group: PodGroup) -> Group:
    """`marked` is the group that the pod's labels show. If that is a gang too, it spans the PodGroup."""
    if marked and marked.role == "member":
        return replace(marked, quorum=pod_group.min_count)
    # A leader cannot go first here, since the scheduler does not bind it alone.
    leads = bool(marked and marked.role == "leader")
    return Group(
        pod_group.key.replace("/", "/PodGroup/", 1),
        part_of=marked.key if marked and not leads else "",
        minimum=0 if pod_group.falls_together else pod_group.min_count,
        quorum=pod_group.min_count,
        essential=leads,
    )
