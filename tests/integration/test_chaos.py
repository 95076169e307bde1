"""Faults, failovers, churn, moves, a noisy tenant and a slow API server, judged from the audit log."""

import itertools
import json
import os
import random
import shutil
import signal
import socket
import tempfile
import time
from datetime import datetime, timedelta
from functools import partial
from math import inf

import pytest

from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.policy.ledger import RETENTION_COUNT
from priority_operator.policy.tries import FIRST_PAUSE
from priority_operator.sandbox import devices, objects
from priority_operator.sandbox.install import Replica
from tests.support import audit
from tests.support.devices import HAS_DEVICES, gpu_node, gpus
from tests.support.kube import until
from tests.support.moves import detached
from tests.support.moving_pool import MovingPool
from tests.support.noisy_tenant import NoisyTenant
from tests.support.proxy import FaultyApi, spare_address

SECONDS = float(os.environ.get("CHAOS_SECONDS", 40))
SEED = int(os.environ.get("CHAOS_SEED", 1))
NODES, NODE_CPU, BUDGET, WINDOW = 10, 8, 25, 10
RECORD_MIB = 0.005  # the view holds the records, up to their retention limit
LOW = {
    "batch": ("p1", 1, 30),
    "web": ("p2", "1500m", 16),
    "db": ("p3", 2, 6),
    "vault": ("p1", 1, 3),
    "train": ("p1", 1, 4),
}
URGENT = {"api": ("m6", 2, 9), "stream": ("m6", 3, 4), "payments": ("m9", 4, 3)}
NODE_GPUS, GPUS = 2, {"render": 1, "infer": 2}
if HAS_DEVICES:
    LOW["render"], URGENT["infer"] = ("p1", "100m", 20), ("m6", "100m", 6)
GANG = ("m6", 3, 3)
AT_REST = {name: most * 2 // 3 for name, (*_, most) in URGENT.items()} | {"gang": GANG[2]}
LABELS = {"vault": {"protected": "yes"}, "train": {GROUP_LABEL: "train"}}
REQUESTS = [
    ("POST", "/eviction"),
    ("POST", "/preemptions"),
    ("PATCH", "/status"),
    ("GET", "/nodes/"),
    ("watch=true",),
]
FAULTS = [
    {"status": 500},
    {"status": 410},
    {"status": 429, "headers": {"Retry-After": "1"}},
    {"lose_reply": True},
]


SLOW_ROUND_TRIP = 1.2


class Noise:
    """A tenant that does a little of all that once stopped the operator, on nodes of its own."""

    GANG = 60

    def __init__(self, scene, webhook_url):
        self.scene, self.serial = scene, itertools.count()
        self.tenant = tenant = NoisyTenant(scene.new_namespace(), urgent="m6", scale=0.04)
        scene.create(
            tenant.events_webhook(webhook_url),
            *tenant.labelled_pods(),
            *tenant.long_group_names(),
            *tenant.slow_victims(NODE_CPU),
            *tenant.full_node("gang", 9, 4)[:-1],
            *tenant.hopeless_gangs(self.GANG, nodes=0),
            *tenant.jobs_without_rules(),
        )
        if HAS_DEVICES:
            _class, *nodes = tenant.device_nodes(2)
            scene.create(*nodes, *tenant.growing_selectors(), *tenant.many_selectors())

    def churn(self):
        """Replaces a member of its gang, and lets a pod with new resource names come and go."""
        number, tenant = next(self.serial), self.tenant
        namer = tenant.resource_namer(number)
        self.scene.create(tenant.gang_member(self.GANG + number, size=self.GANG), namer)
        for pod in (tenant.gang_member(number), namer):
            self.scene.delete("Pod", pod["metadata"]["name"], tenant.namespace)

    def end_its_long_wait(self):
        """Its records are to close too, and its victims would take a day."""
        self.scene.delete("Pod", "slow-0-urgent", self.tenant.namespace)


class Chaos:
    def __init__(self, scene, apis):
        self.scene, self.apis, self.rng = scene, apis, random.Random(SEED)
        self.nodes = [self.new_node() for _ in range(NODES)]
        scene.deploy("agent", "p1", "250m", kind="DaemonSet", replicas=NODES)
        for name, (class_name, cpu, count) in LOW.items():
            scene.deploy(
                name,
                class_name,
                cpu,
                count,
                ready=False,
                labels=LABELS.get(name),
                **self.claims(name),
            )
        for name, (class_name, cpu, _) in URGENT.items():
            scene.deploy(name, class_name, cpu, replicas=0, **self.claims(name))
        scene.deploy(
            "gang",
            *GANG[:2],
            replicas=0,
            labels={GROUP_LABEL: "gang"},
            annotations={GROUP_SIZE: str(GANG[2])},
        )
        scene.create(
            objects.pdb("db", {"app": "db"}, maxUnavailable=2),
            objects.pdb("web", {"app": "web"}, minAvailable=2),
        )
        scene.create(
            objects.eviction_policy(
                "vault", podSelector={"matchLabels": {"protected": "yes"}}, asVictim={"protected": True}
            ),
            objects.eviction_policy("budget", clusterBudget={"maxEvictions": BUDGET, "per": f"{WINDOW}s"}),
        )
        # The first replica is never killed, so that a leak has the whole run to show. It serves the webhooks.
        self.replicas = [
            Replica(scene.sandbox, f"operator-{n}", spare_address() if n else "", api.url)
            for n, api in enumerate(apis)
        ]
        for replica in reversed(self.replicas):
            replica.start()
        self.undo, self.slow_spells, self.noise = [], [], None
        self.pool = MovingPool(scene, self.rng, NODE_CPU)

    def new_node(self):
        return gpu_node(self.scene, NODE_GPUS, NODE_CPU) if HAS_DEVICES else self.scene.node(NODE_CPU)

    def claims(self, name):
        return gpus(self.scene, GPUS[name]) if name in GPUS else {}

    def open_with_a_gang(self):
        """So that even a short run has evictions for one, and for devices."""
        until(
            lambda: (
                sum(len(self.scene.replicas(name)) for name in LOW)
                >= sum(each[2] for each in LOW.values()) - 4
            )
        )
        self.scene.patch("Deployment", "gang", {"spec": {"replicas": GANG[2]}})
        until(lambda: len(self.scene.replicas("gang")) == GANG[2])
        if HAS_DEVICES:
            self.scene.patch("Deployment", "infer", {"spec": {"replicas": 2}})
            until(lambda: len(self.scene.replicas("infer")) == 2)

    def restart_the_first_leader(self):
        """The other replica is frozen meanwhile, so that the one that may be killed leads on."""
        survivor, mortal = self.replicas
        assert self.scene.metric("leader", mortal)
        survivor.process.send_signal(signal.SIGSTOP)
        mortal.process.kill()
        mortal.process.wait()
        self.scene.free_the_lease()
        mortal.start()
        mortal.wait_until_leading()
        survivor.process.send_signal(signal.SIGCONT)

    def preempt_on_a_slow_server(self):
        """So that even a short run has an eviction through it. No other class outranks this pod."""
        self.slow_down(SLOW_ROUND_TRIP)
        self.scene.submit("despite-slowness", "m10", NODE_CPU // 2)
        self.scene.running("despite-slowness", timeout=120)
        self.speed_up()
        self.scene.delete("Pod", "despite-slowness")

    def slow_down(self, round_trip):
        self.slow_spells.append([time.time(), inf, round_trip])
        for api in self.apis:
            api.round_trip = round_trip

    def speed_up(self):
        for api in self.apis:
            api.round_trip = 0
        self.slow_spells[-1][1] = time.time()

    def step(self):
        while self.undo and self.undo[0][0] < time.monotonic():
            self.undo.pop(0)[1]()
        actions = {
            self.scale: 40,
            self.scale_gang: 6,
            self.fault: 20,
            self.cut: 4,
            self.kill_pod: 6,
            self.replace_node: 2,
            self.upset: 3,
            self.upset_in_mid_move: 3,
            self.noise.churn: 4,
            **self.pool.actions,
        }
        self.rng.choices(list(actions), list(actions.values()))[0]()

    def scale(self):
        name = self.rng.choice(list(URGENT))
        self.scene.patch("Deployment", name, {"spec": {"replicas": self.rng.randint(0, URGENT[name][2])}})

    def scale_gang(self):
        self.scene.patch(
            "Deployment", "gang", {"spec": {"replicas": self.rng.choice((0, GANG[2] - 1, GANG[2], GANG[2]))}}
        )

    def fault(self):
        self.rng.choice(self.apis).inject(
            *self.rng.choice(REQUESTS), times=self.rng.randint(1, 2), **self.rng.choice(FAULTS)
        )

    def cut(self):
        self.rng.choice(self.apis).cut_watches()

    def kill_pod(self):
        name = self.rng.choice(self.scene.list("Pod"))["metadata"]["name"]
        self.scene.kubectl(
            "delete", "pod", name, "-n", self.scene.namespace, "--wait=false", "--ignore-not-found"
        )

    def replace_node(self):
        self.scene.lose_node(self.nodes.pop(self.rng.randrange(NODES)))
        self.nodes.append(self.new_node())

    def upset(self):
        """Takes one replica out for a while, or slows the API server for both."""
        if self.undo:
            return
        api, mortal, process = (
            self.rng.choice(self.apis),
            self.replicas[1],
            self.rng.choice(self.replicas).process,
        )

        def set_api(**state):
            vars(api).update(state)
            if not api.stalled:
                api.cut_watches()

        start, end = self.rng.choice(
            [
                (mortal.process.kill, mortal.start),
                (mortal.stop, mortal.start),
                (lambda: process.send_signal(signal.SIGSTOP), lambda: process.send_signal(signal.SIGCONT)),
                (lambda: set_api(down=True), lambda: set_api(down=False)),
                (lambda: set_api(stalled=("/pods", "/nodes")), lambda: set_api(stalled=())),
                (lambda: self.slow_down(self.rng.choice((SLOW_ROUND_TRIP, 3))), self.speed_up),
            ]
        )
        start()
        self.undo.append((time.monotonic() + self.rng.uniform(1, min(25, SECONDS / 8)), end))

    def upset_in_mid_move(self):
        """Kills the leader, or freezes it if it is the survivor: in a long run, for longer than its Lease."""
        if self.undo or not detached(self.scene):
            return
        survivor, mortal = self.replicas
        if self.scene.metric("leader", mortal):
            mortal.process.kill()
            self.undo.append((time.monotonic() + 1, mortal.start))
        else:
            survivor.process.send_signal(signal.SIGSTOP)
            thaw = partial(survivor.process.send_signal, signal.SIGCONT)
            self.undo.append((time.monotonic() + min(20, SECONDS / 8), thaw))

    def all_are_placed(self):
        self.scene.nudge_the_scheduler()
        return all(len(self.scene.replicas(name)) == count for name, count in AT_REST.items())

    def await_placement(self):
        """The churn deletes Pending pods, so a workload may have earned a pause."""

        def paused():
            return any(
                self.scene.metric('waiting_pods{reason="TriesExhausted"}', each) for each in self.replicas
            )

        until(lambda: self.all_are_placed() or paused(), 120)
        until(self.all_are_placed, FIRST_PAUSE + 120)

    def calm_down(self):
        for _, end in self.undo:
            end()
        for api in self.apis:
            api.faults.clear()
        self.noise.end_its_long_wait()
        self.pool.withdraw()
        for name, count in AT_REST.items():
            self.scene.patch("Deployment", name, {"spec": {"replicas": count}})


@pytest.mark.timeout(SECONDS * 1.5 + 720)
def test_no_promise_is_broken_in_a_chaos_run(private):
    scene = private(audit=True, stop_seconds=0.3, scheduler_qps=500)
    with (
        FaultyApi(scene.sandbox) as first,
        FaultyApi(scene.sandbox) as second,
        socket.create_server(("127.0.0.1", 0)) as silent,  # the tenant's webhook, which never answers
    ):
        chaos = Chaos(scene, [first, second])
        chaos.open_with_a_gang()
        chaos.pool.open_with_moves(chaos.restart_the_first_leader)
        chaos.noise = Noise(scene, f"https://127.0.0.1:{silent.getsockname()[1]}")
        chaos.preempt_on_a_slow_server()
        survivor, started, warm = chaos.replicas[0], time.monotonic(), None
        tasks = scene.metric("tasks", survivor)
        while time.monotonic() < started + SECONDS:
            chaos.step()
            if not warm and not chaos.undo and time.monotonic() > started + SECONDS / 4:
                warm = scene.metric("process_resident_memory_bytes", survivor)
            time.sleep(0.2)  # the pace of the churn
        chaos.calm_down()

        try:
            chaos.await_placement()
            chaos.pool.await_rest()
        except AssertionError as error:
            error.add_note(scene.kubectl("get", "pods,preemptions,pdb", "-A", "-o", "wide").stdout)
            error.add_note(
                scene.kubectl("get", "events", "-A", "--field-selector=source=priority-operator").stdout
            )
            raise
        until(
            lambda: (
                not any(
                    pod["status"].get("nominatedNodeName")
                    for pod in scene.list("Pod", fieldSelector="spec.nodeName=")
                )
            )
        )
        scene.evicted()  # waits until all records are closed
        recorded = sorted(uid for each in scene.records() for uid in each["status"]["evicted"])
        until(lambda: scene.metric("tasks", survivor) <= tasks + 25)  # a leader has a few more than a standby
        growth = (scene.metric("process_resident_memory_bytes", survivor) - warm) / 2**20
        assert growth < 20 + len(scene.list("Preemption")) * RECORD_MIB
        assert scene.metric("process_resident_memory_bytes", survivor) < 512 * 2**20
        assert not any("Traceback" in replica.log for replica in chaos.replicas)

    entries = audit.read(scene.sandbox.audit_log)
    verdict = judge(entries, chaos.slow_spells)
    print(
        f"{len(verdict.evictions)} evictions ({verdict.for_gangs} for gangs, "
        f"{verdict.for_devices} for devices), {len(scene.records())} records; "
        f"memory grew by {growth:.0f} MiB; "
        f"{len(verdict.detachings)} pods detached; moves: {dict(verdict.moved)}"
    )
    assert verdict.record_count <= RETENTION_COUNT  # or some would rightly be gone
    if recorded != sorted(verdict.accepted - verdict.tied.difference(recorded)):
        differences = verdict.accepted.symmetric_difference(recorded) or "some twice"
        verdict.violations.append(f"the records and the audit log differ in evictions: {differences}")
    if verdict.violations:
        # Not in `tmp_path`, which later runs of pytest clear away.
        kept = shutil.copy(scene.sandbox.audit_log, tempfile.mkdtemp(prefix="chaos-"))
        pytest.fail("\n".join([*verdict.violations, f"The audit log is {kept}"]))
    assert len(verdict.evictions) >= 10
    assert verdict.for_devices or not HAS_DEVICES
    assert all(verdict.moved[each] for each in ("ReplacementFirst", "EvictionFirst", "orphaned"))
    lines = list(map(json.dumps, entries[:5000]))
    for forge, complaint in FORGERIES.items():
        forged = [each for line in lines if (each := forge(json.loads(line)))]
        assert any(complaint in each for each in judge(forged, chaos.slow_spells).violations), complaint


def judge(entries, slow_spells):
    return audit.Audit(entries, NODE_CPU * 1000, NODE_GPUS, BUDGET, WINDOW, slow_spells)


def _without(resource, verb):
    return lambda entry: (entry["objectRef"]["resource"], entry["verb"]) != (resource, verb) and entry


def _without_writes_to(prefix, subresource):
    def forge(entry):
        reference = entry["objectRef"]
        return (
            not (reference.get("name", "").startswith(prefix) and reference.get("subresource") == subresource)
            and entry
        )

    return forge


def _rewritten(old, new):
    return lambda entry: json.loads(json.dumps(entry).replace(old, new))


def _never_removed(entry):
    """Nothing ends the life of the service's pods, so the one that was moved stays."""
    reference = entry["objectRef"]
    ends = entry["verb"] == "delete" or reference.get("subresource") == "eviction"
    return not (ends and reference.get("name", "").startswith("shop-")) and entry


def _ready_a_minute_later(entry):
    if (
        entry["objectRef"].get("name", "").startswith("shop-")
        and "fieldManager=kubelet" in entry["requestURI"]
    ):
        asked = datetime.fromisoformat(entry["requestReceivedTimestamp"])
        entry["requestReceivedTimestamp"] = (asked + timedelta(minutes=1)).isoformat()
    return entry


def _with_pods(change):
    def forge(entry):
        if entry["verb"] == "create" and entry.get("responseObject", {}).get("kind") == "Pod":
            change(entry["responseObject"]["spec"])
        return entry

    return forge


def _urgent_cpu(amount):
    return lambda spec: (
        spec["priority"] > 5 and spec["containers"][0]["resources"]["requests"].update(cpu=amount)
    )


def _urgent_gpus(count):
    return lambda spec: (
        spec["priority"] > 5
        and "resourceClaims" in spec
        and spec.update(devices.from_template(f"gpus-{count}-"))
    )


def _one_more_member(entry):
    """The gang was to have a member that never came."""
    metadata = entry.get("responseObject", {}).get("metadata", {})
    if entry["verb"] == "create" and metadata.get("labels", {}).get(GROUP_LABEL) == "gang":
        metadata["annotations"][GROUP_SIZE] = str(GANG[2] + 1)
    return entry


# The checker must object to each of these rewritings of history.
FORGERIES = {
    _one_more_member: "could not start whole",
    _without("preemptions", "create"): "evicted without a record",
    _without("leases", "update"): "evicted without the Lease",
    _without("pods", "patch"): "room was not held",
    _with_pods(lambda spec: spec.update(priority=1)): "not of lower priority",
    _with_pods(_urgent_cpu("9")): "would not fit",
    _with_pods(_urgent_cpu("1m")): "could have been spared",
    _ready_a_minute_later: "before its replacement was Ready",
    _never_removed: "is left detached",
    _without("preemptions", "create"): "detached without a record",
    _without("leases", "update"): "detached without the Lease",
    _without("replicasets", "delete"): "before its replacement was Ready",  # the orphan's never was
    _without_writes_to("place-of-", "status"): "new place was not held",
    _without_writes_to("place-of-", "eviction"): "a place holder is left",
    _rewritten('"movable"', '"other"'): "no policy calls it movable",
    _rewritten('"ReplacementFirst"', '"EvictionFirst"'): "tells of no such move",
    _rewritten('.moving"', '.other"'): "changed other labels",
    _rewritten('"schedulingGates"', '"other"'): "tried to ('create', 'pods', '')",
    _rewritten('"namespace": "priority-operator"', '"namespace": "other"'): "tried to ('create', 'pods', '')",
}
if HAS_DEVICES:
    FORGERIES[_with_pods(_urgent_gpus(NODE_GPUS + 1))] = "would not fit"
