"""The chaos run's nodes with room to spare, where services are moved while much else happens to them."""

import itertools

from priority_operator.sandbox import objects
from tests.support.kube import Refused, until
from tests.support.moves import detached, place_holders, rolled_out

_POOL, _NODES = "example.com/pool", 4
# By name: the class, the most replicas, and options. Each pod takes a quarter of a node.
_SERVICES = {
    "shop": ("p2", 4, {"annotations": {objects.STARTUP_SECONDS: "1"}}),
    "login": ("p2", 2, {"annotations": {objects.STARTUP_SECONDS: "2"}}),
    "cache": ("m6", 2, {"labels": {"movable": "yes"}}),  # under Recreate, and an equal of the large pods
    "sluggish": ("p2", 1, {"annotations": {objects.READY: "false"}}),  # its replacement never starts
}


class MovingPool:
    def __init__(self, scene, rng, node_cpu):
        self.scene, self.rng, self._node_cpu = scene, rng, node_cpu
        self._serial, self._large = itertools.count(), []
        scene.classes("p2", "m6")
        scene.create(
            objects.eviction_policy(
                "movable", podSelector={"matchLabels": {"movable": "yes"}}, asVictim={"movable": True}
            ),
            objects.eviction_policy(
                "moves-first", podSelector={"matchLabels": {"app": "large"}}, asPreemptor={"moves": "First"}
            ),
        )
        self.actions = {self.send_a_large_pod: 12, self.scale: 5, self.roll: 5, self.delete_or_deploy: 2}

    def open_with_moves(self, kill_the_leader):
        """So that even a short run has moves of both kinds, and a crash and a deletion in mid-move."""
        scene, first = self.scene, self._node()
        for name in ("shop", "login", "cache"):
            self._deploy(name)
            rolled_out(scene, name)
        for _ in range(_NODES - 1):
            self._node()
        scene.let_the_operator_catch_up()
        scene.running(self._send_to(first))
        self.withdraw()

        self._deploy("sluggish")
        (pod,) = until(lambda: scene.replicas("sluggish"))
        self._let_the_sluggish_start()
        rolled_out(scene, "sluggish")
        scene.let_the_operator_catch_up()
        large = self._send_to(pod["spec"]["nodeName"])
        before = until(self._stuck_replacement)
        kill_the_leader()
        until(lambda: self._stuck_replacement() not in (None, before))
        scene.delete("Deployment", "sluggish")
        scene.running(large)
        self.withdraw()

    def _stuck_replacement(self):
        names = {each["metadata"]["name"] for each in self.scene.replicas("sluggish")}
        old = set(detached(self.scene))
        return min(names - old, default=None) if names & old else None

    def _node(self):
        return self.scene.node(
            self._node_cpu, {_POOL: "moves"}, taints=[{"key": _POOL, "effect": "NoSchedule"}]
        )

    def _pod(self, name, class_name, cpu, selector, **options):
        return objects.pod(
            name, class_name, cpu, nodeSelector=selector, tolerations=[{"key": _POOL}], **options
        )

    def _deploy(self, name):
        class_name, _, options = _SERVICES[name]
        pod = self._pod(name, class_name, self._node_cpu // 4, {_POOL: "moves"}, **options)
        manifest = objects.workload("Deployment", pod)
        if name == "cache":
            manifest["spec"]["strategy"] = {"type": "Recreate"}
        self.scene.create(manifest)
        if name == "shop":
            self.scene.create(objects.pdb(name, {"app": name}, maxUnavailable=0))

    def _send_to(self, node):
        name, selector = f"large-{next(self._serial)}", {"kubernetes.io/hostname": node}
        self.scene.create(self._pod(name, "m6", self._node_cpu, selector, labels={"app": "large"}))
        self._large.append(name)
        return name

    def _let_the_sluggish_start(self):
        """Unless one of its pods is being moved."""
        names = {each["metadata"]["name"] for each in self.scene.replicas("sluggish")}
        for name in names if names.isdisjoint(detached(self.scene)) else ():
            _unless_gone(
                self.scene.patch, "Pod", name, {"metadata": {"annotations": {objects.READY: "true"}}}
            )

    def _any_service(self):
        """Mostly one that is being moved, if there is one."""
        moving = sorted({name.partition("-")[0] for name in detached(self.scene)} & _SERVICES.keys())
        return self.rng.choice(moving if moving and self.rng.random() < 0.5 else list(_SERVICES))

    # Actions

    def send_a_large_pod(self):
        """It needs the whole of a node on which a service runs."""
        self.withdraw(keep=1)
        self._let_the_sluggish_start()
        if pods := self.scene.replicas(self.rng.choice(list(_SERVICES))):
            self._send_to(self.rng.choice(pods)["spec"]["nodeName"])

    def withdraw(self, keep=0):
        while len(self._large) > keep:
            _unless_gone(self.scene.delete, "Pod", self._large.pop(0), gracePeriodSeconds=0)

    def scale(self):
        name = self._any_service()
        self._change(name, {"replicas": self.rng.randint(1, _SERVICES[name][1])})

    def roll(self):
        """This also makes pods that may be moved, which a replacement may not for ten minutes."""
        self._change(
            self._any_service(),
            {"template": {"metadata": {"annotations": {"version": str(next(self._serial))}}}},
        )

    def _change(self, name, spec):
        if self.scene.get("Deployment", name):
            self.scene.patch("Deployment", name, {"spec": spec})
        else:
            self._deploy(name)

    def delete_or_deploy(self):
        if self.scene.get("Deployment", name := self._any_service()):
            self.scene.delete("Deployment", name)
            # A PDB that stayed would forbid the eviction of a detached pod for good.
            _unless_gone(self.scene.delete, "PodDisruptionBudget", name)
        else:
            self._deploy(name)

    def await_rest(self):
        until(lambda: not detached(self.scene) and not place_holders(self.scene), 120)


def _unless_gone(request, *arguments, **options):
    try:
        request(*arguments, **options)
    except Refused as refused:
        if refused.status != 404:
            raise
