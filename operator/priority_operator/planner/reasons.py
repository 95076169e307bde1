"""Why a pod gets no room. Events, records, metrics and `explain` all draw on these."""

from datetime import UTC, datetime
from enum import Enum, Flag, auto
from typing import Self

import msgspec


class Is(Flag):
    """What a reason is. Each has one of the first four, and any of the others."""

    POD = auto()  # about the Pending pod or its group, whatever the node
    RULE = auto()  # a scheduling rule that rules a node out
    SHIELD = auto()  # keeps a lower pod from being evicted
    ENDING = auto()  # only ever ends a plan; a plan can also end for any of the three above

    STOCK_WAITS_TOO = auto()  # the pod would also wait under stock preemption, so no alert fires
    FROM_PDB = auto()  # `overridePDBsAfter` lifts it
    FAILURE = auto()  # a plan that evicted and then ends so is recorded as Failed, not as Withdrawn
    BACKS_OFF = auto()  # a new plan made at once would end the same way, so the pod pauses first
    PROGRESS = auto()  # the next plan will differ, so this ending is not held against the pod


class Reason(Enum):
    """The name is the stable code. The value is a phrase that reads on its own or after "3 nodes:"."""

    _value_: str
    traits: Is

    def __new__(cls, phrase: str, traits: Is) -> Self:
        reason = object.__new__(cls)
        reason._value_, reason.traits = phrase, traits
        return reason

    @property
    def alerted(self) -> bool:
        """Whether a pod that waits for this reason counts towards the alert on waiting pods."""
        return Is.STOCK_WAITS_TOO not in self.traits

    NotQueued = "it is gated or being deleted", Is.POD
    OtherScheduler = "it names a scheduler that the operator does not serve", Is.POD
    NominatedElsewhere = "someone else has nominated a node for it", Is.POD | Is.STOCK_WAITS_TOO
    NotManaged = "its preemptionPolicy is Never and its class is not managed, so it waits", Is.POD
    ClassGone = (
        "its preemptionPolicy is Never and its class is gone, so it is not known to be managed",
        Is.POD,
    )
    SchedulerPreempts = "its preemptionPolicy leaves preemption to kube-scheduler", Is.POD
    NotTried = "the scheduler has not tried it yet", Is.POD | Is.STOCK_WAITS_TOO
    FlaggedClass = "its class is flagged", Is.POD
    BreaksPolicy = "its class breaks a PriorityPolicy", Is.POD
    NotModelled = "it uses something that is not modelled", Is.POD
    WaitFor = "an EvictionPolicy gives an autoscaler time first", Is.POD
    TriesExhausted = "evictions for its workload have repeatedly led to no binding", Is.POD
    OnlyObserved = "the pod is under an Observe policy", Is.POD
    AlreadyFits = "it fits by every modelled rule, so an eviction would not help", Is.POD | Is.STOCK_WAITS_TOO
    GroupIncomplete = "not all of its group's pods have arrived", Is.POD
    GroupTooLarge = "its group is too large", Is.POD
    GroupDoesNotFit = "there is no room for all of its group", Is.POD
    LeaderFirst = "its group's leader must get room first", Is.POD
    Moving = "it waits for pods that are being moved", Is.POD
    ReplacesMovedPod = "it replaces a pod that is being moved, whose place it gets", Is.POD
    Terminating = "it waits for pods that are terminating", Is.POD

    NoNodes = "there are no nodes", Is.RULE | Is.STOCK_WAITS_TOO
    MissingFeature = "a feature that it uses is not declared", Is.RULE | Is.STOCK_WAITS_TOO
    Cordoned = "cordoned", Is.RULE | Is.STOCK_WAITS_TOO
    Taint = "a taint that it does not tolerate", Is.RULE | Is.STOCK_WAITS_TOO
    NodeAffinity = "not matched by its node selector or affinity", Is.RULE | Is.STOCK_WAITS_TOO
    HostPort = "a host port is taken", Is.RULE | Is.STOCK_WAITS_TOO
    Insufficient = "too little would be free without any lower-priority pod", Is.RULE | Is.STOCK_WAITS_TOO
    PodAffinity = "its pod affinity is not met", Is.RULE | Is.STOCK_WAITS_TOO
    AntiAffinity = "pod anti-affinity rules it out", Is.RULE | Is.STOCK_WAITS_TOO
    TopologySpread = "its topology spread would be broken", Is.RULE | Is.STOCK_WAITS_TOO
    ClaimNotUsable = "a claim is missing, being deleted or not yet bound", Is.RULE | Is.STOCK_WAITS_TOO
    VolumeTopology = "a volume cannot be reached or provisioned", Is.RULE | Is.STOCK_WAITS_TOO
    ClaimInUse = "a ReadWriteOncePod claim is in use", Is.RULE | Is.STOCK_WAITS_TOO
    AttachLimit = "the volume attach limit is reached", Is.RULE | Is.STOCK_WAITS_TOO
    NoDevice = "there are too few devices of the kind that it claims", Is.RULE | Is.STOCK_WAITS_TOO
    DevicesInUse = (
        "too few devices would be free without any lower-priority pod",
        Is.RULE | Is.STOCK_WAITS_TOO,
    )
    DeviceElsewhere = (
        "a claim that it shares is allocated on another node, or has too many users",
        Is.RULE | Is.STOCK_WAITS_TOO,
    )
    DeviceNotModelled = "its devices are not modelled, so nothing is evicted for them", Is.RULE
    SelectorFails = "a device selector cannot be evaluated", Is.RULE
    SelectorsPending = "its device selectors are still being evaluated", Is.RULE

    Rival = "a Pending pod of higher priority would take the room", Is.SHIELD
    NeededByPlan = "a victim is needed by a pod that is being placed", Is.SHIELD
    OwnGroup = "a victim belongs to the pod's own group", Is.SHIELD
    Budget = "an eviction budget is used up", Is.SHIELD
    BudgetTooSmall = "it needs more victims than an eviction budget ever allows", Is.SHIELD
    PDB = "a PodDisruptionBudget blocks the eviction", Is.SHIELD | Is.FROM_PDB | Is.BACKS_OFF
    MinRunTime = "a victim has not had its minimum run time", Is.SHIELD
    EvictionDenied = "an admission rule denied the eviction", Is.SHIELD | Is.PROGRESS
    Observed = "a victim is under an Observe policy", Is.SHIELD
    OverlappingPDBs = (
        "a victim is under several PodDisruptionBudgets, which the Eviction API refuses",
        Is.SHIELD | Is.FROM_PDB,
    )
    UnusablePDB = (
        "a victim's PodDisruptionBudget cannot count its pods, as with maxUnavailable over a Job's",
        Is.SHIELD | Is.FROM_PDB,
    )
    NeededByAffinity = "a victim is needed by its pod affinity", Is.SHIELD | Is.STOCK_WAITS_TOO
    OtherNamespace = "an EvictionPolicy confines victims to its own namespace", Is.SHIELD
    Protected = "a victim is protected by an EvictionPolicy", Is.SHIELD
    UnreadablePolicy = "a policy that may apply cannot be read", Is.SHIELD
    WouldReturnHigher = "a victim's replacement would not have a lower priority", Is.SHIELD
    SystemPod = "a victim is a static or system pod", Is.SHIELD

    Bound = "the pod was bound", Is.ENDING
    PodGone = "the pod, or another of its group, is gone", Is.ENDING
    NodeGone = "the node is gone", Is.ENDING
    GroupChanged = "its group has a new member", Is.ENDING
    PolicyChanged = "the policies over a victim have changed", Is.ENDING
    RoomTaken = "the room was taken", Is.ENDING | Is.FAILURE
    RoomAppeared = "there is now room without an eviction", Is.ENDING
    VictimNotNeeded = "a victim can now be spared", Is.ENDING
    VictimStuck = "a victim is still terminating long after its grace period", Is.ENDING | Is.FAILURE
    NotMovable = "a pod may no longer be moved, as in a rollout", Is.ENDING
    NoPlace = "the replacement of a moved pod has lost its place, or was deleted", Is.ENDING
    MoveFailed = (
        "the replacement of a moved pod was refused, or was not available in time",
        Is.ENDING | Is.FAILURE | Is.PROGRESS,
    )
    CountsOnAnother = "it counts on evictions that another plan has yet to make", Is.ENDING
    NotBound = "the scheduler did not bind the pod although its room was free", Is.ENDING | Is.FAILURE
    NominationCleared = "its nomination is cleared as fast as it is set", Is.ENDING | Is.BACKS_OFF
    Reconsidered = "after a long wait it is planned afresh", Is.ENDING | Is.PROGRESS
    Superseded = "an earlier leader left the plan unfinished, or made a newer one", Is.ENDING
    StaleView = "the view was behind the API server", Is.ENDING | Is.BACKS_OFF
    ApiFailure = "the API server failed or could not be reached", Is.ENDING | Is.BACKS_OFF
    NotRecorded = (
        "its Preemption record could not be stored; the operator's log says why",
        Is.ENDING | Is.BACKS_OFF,
    )
    LacksPermission = "the operator lacks a permission; its log says which", Is.ENDING | Is.BACKS_OFF
    InternalError = "an internal error occurred; the operator's log has more", Is.ENDING | Is.BACKS_OFF


PDB_REASONS = tuple(each for each in Reason if Is.FROM_PDB in each.traits)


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
