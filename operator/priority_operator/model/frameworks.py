"""What each framework's labels and annotations say about its pods. To add a framework, add a row."""

from collections.abc import Iterator
from dataclasses import dataclass, fields


@dataclass(frozen=True, eq=False)  # hashed by identity, which is fast
class Mark:
    """Something that a pod may carry."""

    key: str
    value: str = ""  # empty for any value

    def matches(self, text: str) -> bool:
        return self.value in ("", text)


class Label(Mark):
    pass


class Annotation(Mark):
    pass


class Owner(Mark):
    """The name of the pod's controller, if that is of the kind `key`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Variable(Mark):
    """An environment variable, whose text need only contain `value`."""

    owner: str  # decoding variables is slow, so it is done only for pods with a controller of this kind

    def matches(self, text: str) -> bool:
        return self.value in text


type AnyOf = tuple[Mark, ...]


@dataclass(frozen=True)
class Framework:
    """One row. A pod is in its group if it has a `name`, all of `needs` and none of `unless`."""

    kind: str  # how users see a group: "Kind/name"
    name: AnyOf = ()  # the pods of one group share its value
    needs: tuple[Mark, ...] = ()
    unless: AnyOf = ()

    leader: AnyOf = ()  # with this, the others are followers and not a gang
    inside: str = ""  # the kind of a later row, whose leader this gang follows
    essential: AnyOf = ()  # a member that even an elastic gang cannot do without
    goes_first: AnyOf = ()  # a member that may have to run before the others are made

    size: AnyOf = ()
    sized_by_job: AnyOf = ()  # with this, the gang is the pods of one Job
    released_whole: bool = False  # no member is scheduled before all exist
    minimum: AnyOf = ()
    exclusive_topology: AnyOf = ()

    fails_owner: AnyOf = ()  # the run fails for good when a pod with this goes

    def marks(self) -> Iterator[Mark]:
        for each in fields(self):
            if isinstance(value := getattr(self, each.name), tuple):
                yield from value


# These hold for every row, and come before what a framework shows.
OPTED_OUT = Label("priorityoperator.dev/group", "none")
OWN_SIZE = Annotation("priorityoperator.dev/group-size")
OWN_MINIMUM = Annotation("priorityoperator.dev/group-min")

_KUEUE_SERVING = Annotation("kueue.x-k8s.io/pod-group-serving", "true")
_JOBSET_TOPOLOGY = Annotation("alpha.jobset.sigs.k8s.io/exclusive-topology")
_SPARK_DRIVER = Label("spark-role", "driver")

# Frameworks come stacked, so several rows may apply to a pod. The first names the pod's group and gives its
# size. Each of them may add a minimum or a topology, or say that the pod is essential or goes first.
FRAMEWORKS = (
    Framework("Group", (Label(OPTED_OUT.key),)),
    Framework(
        "LeaderWorkerSet",
        (Label("leaderworkerset.sigs.k8s.io/group-key"),),
        goes_first=(Label("leaderworkerset.sigs.k8s.io/worker-index", "0"),),
        size=(Annotation("leaderworkerset.sigs.k8s.io/size"),),
        exclusive_topology=(Annotation("leaderworkerset.sigs.k8s.io/exclusive-topology"),),
    ),
    Framework(
        "Kubeflow",
        (Label("training.kubeflow.org/job-name"),),
        essential=(
            Label("training.kubeflow.org/job-role", "master"),
            Label("training.kubeflow.org/job-role", "launcher"),
            Label("training.kubeflow.org/replica-index", "0"),  # where elastic workers meet
        ),
        minimum=(Variable("PET_NNODES", ":", owner="PyTorchJob"),),
        fails_owner=(Owner("TFJob"), Owner("JAXJob"), Owner("XGBoostJob")),  # these default to no restarts
    ),
    Framework(
        "JobSet",
        (Label("jobset.sigs.k8s.io/jobset-name"),),
        needs=(_JOBSET_TOPOLOGY,),
        unless=(Annotation("alpha.jobset.sigs.k8s.io/node-selector"),),
        goes_first=(Label("batch.kubernetes.io/job-completion-index", "0"),),
        exclusive_topology=(_JOBSET_TOPOLOGY,),
    ),
    Framework("JobSet", (Label("jobset.sigs.k8s.io/jobset-name"),)),
    Framework(
        "Kueue",
        (Label("kueue.x-k8s.io/pod-group-name"), Annotation("kueue.x-k8s.io/pod-group-name")),
        unless=(_KUEUE_SERVING,),
        size=(Annotation("kueue.x-k8s.io/pod-group-total-count"),),
        released_whole=True,
    ),
    # Whatever else Kueue has admitted whole. The pods that it manages one by one have these marks too.
    Framework(
        "Workload",
        (Annotation("kueue.x-k8s.io/workload"), Owner("Job")),
        needs=(Label("kueue.x-k8s.io/podset"),),
        unless=(Label("kueue.x-k8s.io/managed", "true"), _KUEUE_SERVING, _SPARK_DRIVER),
        inside="Spark",
        sized_by_job=(Label("kueue.x-k8s.io/podset", "main"),),
    ),
    Framework("Spark", (Label("spark-app-selector"),), leader=(_SPARK_DRIVER,), fails_owner=(_SPARK_DRIVER,)),
    Framework("RayReplica", (Label("ray.io/worker-group-replica-name"),), inside="RayCluster"),
    Framework(
        "RayCluster",
        (Label("ray.io/cluster"),),
        leader=(Label("ray.io/node-type", "head"),),
        # KubeRay gives this variable to the head alone, and no label tells a RayJob's pods from others.
        fails_owner=(Variable("RAY_USAGE_STATS_EXTRA_TAGS", "kuberay_crd=RayJob", owner="RayCluster"),),
    ),
    Framework(
        "Flink",
        (Label("app"),),
        needs=(Label("type", "flink-native-kubernetes"),),
        goes_first=(Label("component", "jobmanager"),),
    ),
    Framework("PodGang", (Label("grove.io/podgang"),)),
    Framework("PodGroup", (Label("scheduling.x-k8s.io/pod-group"),)),
    Framework("PodGroup", (Annotation("scheduling.k8s.io/group-name"),)),
    Framework("Argo", fails_owner=(Owner("Workflow"),)),
    Framework("Tekton", fails_owner=(Owner("TaskRun"),)),
    Framework("Airflow", fails_owner=(Label("kubernetes_executor"), Label("kubernetes_pod_operator"))),
)
MARKS = (OPTED_OUT, OWN_SIZE, OWN_MINIMUM, *dict.fromkeys(mark for row in FRAMEWORKS for mark in row.marks()))
# What must be decoded of a pod, beside its labels.
ANNOTATIONS = tuple(dict.fromkeys(mark.key for mark in MARKS if isinstance(mark, Annotation)))
VARIABLES = frozenset(mark.key for mark in MARKS if isinstance(mark, Variable))
OWNERS_WITH_VARIABLES = tuple(f"{mark.owner}/" for mark in MARKS if isinstance(mark, Variable))
