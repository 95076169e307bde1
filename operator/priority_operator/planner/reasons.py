"""Why a pod gets no room. Events, records, metrics and `explain` all draw on these."""

from datetime import UTC, datetime
from enum import Enum

import msgspec


class Reason(Enum):
    """The name is the stable code; the value reads on its own or after "3 nodes:"."""

    # About the pod
    NotQueued = "it is gated or being deleted"
    OtherScheduler = "it names a scheduler that the operator does not serve"
    NominatedElsewhere = "someone else has nominated a node for it"
    NotManaged = "its preemptionPolicy is Never and its class is not managed, so it waits"
    SchedulerPreempts = "its preemptionPolicy leaves preemption to kube-scheduler"
    NotTried = "the scheduler has not tried it yet"
    FlaggedClass = "its class is flagged"
    BreaksPolicy = "its class breaks a PriorityPolicy"
    NotModelled = "it uses something that is not modelled"
    WaitFor = "an EvictionPolicy gives an autoscaler time first"
    TriesExhausted = "evictions for its workload have repeatedly led to no binding"
    OnlyObserved = "the pod is under an Observe policy"
    AlreadyFits = "it fits by every modelled rule, so an eviction would not help"
    GroupIncomplete = "not all of its group's pods have arrived"
    GroupTooLarge = "its group is too large"
    GroupDoesNotFit = "there is no room for all of its group"
    Terminating = "it waits for pods that are terminating"

    # Scheduling rules
    NoNodes = "there are no nodes"
    MissingFeature = "a feature that it uses is not declared"
    Cordoned = "cordoned"
    Taint = "a taint that it does not tolerate"
    NodeAffinity = "not matched by its node selector or affinity"
    HostPort = "a host port is taken"
    Insufficient = "too little would be free without any lower-priority pod"
    PodAffinity = "its pod affinity is not met"
    AntiAffinity = "pod anti-affinity rules it out"
    TopologySpread = "its topology spread would be broken"
    ClaimNotUsable = "a claim is missing, being deleted or not yet bound"
    VolumeTopology = "a volume cannot be reached or provisioned"
    ClaimInUse = "a ReadWriteOncePod claim is in use"
    AttachLimit = "the volume attach limit is reached"
    NoDevice = "there are too few devices of the kind that it claims"
    DevicesInUse = "too few devices would be free without any lower-priority pod"
    DeviceElsewhere = "a claim that it shares is allocated on another node, or has too many users"
    DeviceNotModelled = "its devices are not modelled, so nothing is evicted for them"
    SelectorFails = "a device selector cannot be evaluated"

    # What shields the pods that would have to go
    Rival = "a Pending pod of higher priority would take the room"
    NeededByPlan = "a victim is needed by a pod that is being placed"
    Budget = "an eviction budget is used up"
    BudgetTooSmall = "it needs more victims than an eviction budget ever allows"
    PDB = "a PodDisruptionBudget blocks the eviction"
    MinRunTime = "a victim has not had its minimum run time"
    EvictionDenied = "an admission rule denied the eviction"
    Observed = "a victim is under an Observe policy"
    OverlappingPDBs = "a victim is under several PodDisruptionBudgets, which the Eviction API refuses"
    NeededByAffinity = "a victim is needed by its pod affinity"
    OtherNamespace = "an EvictionPolicy confines victims to its own namespace"
    Protected = "a victim is protected by an EvictionPolicy"
    UnreadablePolicy = "a policy that may apply cannot be read"
    ClassGone = "a victim's class is gone, so it could not come back"
    WouldReturnHigher = "a victim's replacement would not have a lower priority"
    SystemPod = "a victim is a static, DaemonSet or system pod"

    # How else a plan ends
    Bound = "the pod was bound"
    PodGone = "the pod, or another of its group, is gone"
    NodeGone = "the node is gone"
    GroupChanged = "its group has a new member"
    PolicyChanged = "the policies over a victim have changed"
    RoomTaken = "the room was taken"
    RoomAppeared = "there is now room without an eviction"
    VictimNotNeeded = "a victim can now be spared"
    VictimStuck = "a victim is still terminating long after its grace period"
    CountsOnAnother = "it counts on evictions that another plan has yet to make"
    NotBound = "the scheduler did not bind the pod although its room was free"
    NominationCleared = "its nomination is cleared as fast as it is set"
    Reconsidered = "after a long wait it is planned afresh"
    Superseded = "an earlier leader left the plan unfinished, or made a newer one"
    StaleView = "the view was behind the API server"
    ApiFailure = "the API server failed or could not be reached"
    LacksPermission = "the operator lacks a permission; its log says which"
    InternalError = "an internal error occurred; the operator's log has more"


# A pod that waits for one of these would wait under stock preemption too.
STOCK_WAITS_TOO = frozenset(
    Reason[name]
    for name in (
        *("NotTried", "NominatedElsewhere", "AlreadyFits", "Terminating", "NeededByAffinity", "NoNodes"),
        *("MissingFeature", "Cordoned", "Taint", "NodeAffinity", "HostPort", "Insufficient", "PodAffinity"),
        *("AntiAffinity", "TopologySpread", "ClaimNotUsable", "VolumeTopology", "ClaimInUse", "AttachLimit"),
        *("NoDevice", "DevicesInUse", "DeviceElsewhere"),
    )
)


class Obstacle(msgspec.Struct, frozen=True):
    reason: Reason
    detail: str = ""  # safe for the pod's owner to read
    nodes: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # of PDBs, policies or pods; for administrators only
    until: float = 0
    shield: bool = False  # room could be made here, were it not for this

    def describe(self, with_names: bool = False) -> str:
        text = self.reason.value + (f" ({self.detail})" if self.detail else "")
        if with_names and self.names:
            text += f" [{abridged(self.names)}]"
        if self.until:
            text += f" until {timestamp(self.until)}"
        return f"{counted(len(self.nodes), 'node')}: {text}" if self.nodes else text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def abridged(names: tuple[str, ...], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
