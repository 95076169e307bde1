"""One global default, and flags on classes that the API server would not have accepted."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from priority_operator.client.lease import micro_time
from priority_operator.sandbox.control_plane import fetch
from priority_operator.sandbox.install import Replica, service_address
from priority_operator.sandbox.objects import priority_class
from tests.support.kube import Kube, Refused, until
from tests.support.proxy import RoundRobin, spare_address


def default(name, value=1):
    return priority_class(name, value, globalDefault=True)


def defaults(kube):
    return [each["metadata"]["name"] for each in kube.list("PriorityClass") if each.get("globalDefault")]


def claimant(kube):
    return kube.get("Lease", "priority-operator-default", "priority-operator")["spec"].get("holderIdentity")


def stored(manifest):
    name = manifest["metadata"]["name"]
    manifest["metadata"]["uid"] = f"uid-of-{name}"
    return f"priorityclasses/{name}", json.dumps(manifest).encode()


@pytest.mark.portable
def test_a_second_default_is_rejected_by_create_or_update_naming_the_holder(scene):
    scene.create(default("holder"), priority_class("other", 2))
    with pytest.raises(Refused, match="PriorityClass holder is already"):
        scene.create(default("second"))
    with pytest.raises(Refused, match="PriorityClass holder is already"):
        scene.patch("PriorityClass", "other", {"globalDefault": True})
    scene.patch("PriorityClass", "holder", {"description": "still editable"})


@pytest.mark.portable
def test_the_default_moves_at_once(scene):
    scene.create(default("a"), priority_class("b", 2))
    for old, new in ["ab", "ba"] * 5:
        scene.patch("PriorityClass", old, {"globalDefault": False})
        until(lambda: scene.admits(default("probe")))  # the API server's own check reads a cache
        scene.patch("PriorityClass", new, {"globalDefault": True})
        until(lambda: not claimant(scene))  # a lapsed claim would still name its holder
    assert defaults(scene) == ["a"]


def test_dry_runs_and_failed_creates_leave_no_claim(scene):
    scene.create(priority_class("taken", 1))
    before = claimant(scene)
    scene.create(default("rehearsal"), dryRun="All")
    with pytest.raises(Refused, match="already exists"):
        scene.create(default("taken"))
    assert claimant(scene) in (None, before)
    scene.create(default("real"))


def test_a_claim_whose_write_never_came_lapses(scene):
    claim = {"holderIdentity": "ghost uid 0", "renewTime": micro_time()}
    scene.patch("Lease", "priority-operator-default", {"spec": claim}, "priority-operator")
    scene.create(default("real"))
    assert defaults(scene) == ["real"]


def send_review(scene, path, name):
    """Calls this sandbox's operator as the API server would for a new default."""
    manifest = default(name)
    manifest["metadata"]["uid"] = f"uid-of-{name}"
    request = {
        "uid": name,
        "operation": "CREATE",
        "resource": {"group": "scheduling.k8s.io", "version": "v1", "resource": "priorityclasses"},
        "userInfo": {"username": "admin"},
        "object": manifest,
    }
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    return fetch(f"https://{scene.operator.address}:9443{path}", json.dumps(review).encode())


def test_a_review_that_is_not_sent_to_the_secret_path_takes_no_claim(scene):
    for path in ("/", "/global-default", "/global-default/" + "0" * 32, "/global-default/%C3%A9"):
        assert send_review(scene, path, "forged") is None
        assert "forged" not in (claimant(scene) or "")


def test_claims_that_never_end_cannot_block_a_new_default(scene):
    webhook = scene.get("ValidatingWebhookConfiguration", "priority-operator")["webhooks"][0]
    done = threading.Event()

    def keep_claiming():
        while not done.wait(0.2):
            assert send_review(scene, webhook["clientConfig"]["service"]["path"], "forged")

    with ThreadPoolExecutor(1) as pool:
        claiming = pool.submit(keep_claiming)
        try:
            until(lambda: "forged" in (claimant(scene) or ""))
            scene.create(default("real"))
        finally:
            done.set()
        claiming.result()
    assert defaults(scene) == ["real"]
    scene.patch("Lease", "priority-operator-default", {"spec": {"holderIdentity": None}}, "priority-operator")


def test_of_eight_racing_defaults_exactly_one_wins_across_two_replicas(private):
    scene = private(controllers="")
    front = service_address(scene.sandbox)
    replicas = [Replica(scene.sandbox, f"operator-{n}", listen=spare_address()) for n in (1, 2)]
    clients, start = [Kube(scene.kubeconfig) for _ in range(8)], threading.Barrier(8)

    def race(index):
        start.wait()
        try:
            return clients[index].create(default(f"racer-{index}", index))["metadata"]["name"]
        except Refused as refused:
            assert "is already" in str(refused)
            return None

    for replica in replicas:
        replica.start()
    with (
        RoundRobin((front, 9443), [(each.address, 9443) for each in replicas]) as balancer,
        ThreadPoolExecutor(8) as pool,
    ):
        for _ in range(50):
            until(lambda: scene.admits(default("probe")))
            (winner,) = filter(None, pool.map(race, range(8)))
            assert defaults(scene) == [winner]
            scene.delete("PriorityClass", winner)
        assert balancer.connections >= 2


def test_of_two_existing_defaults_the_lowest_is_kept(scene):
    scene.sandbox.store([stored(default("high", 20)), stored(default("low", 10))])
    assert "low" in scene.event("high", "GlobalDefaultDemoted", namespace="default")
    assert defaults(scene) == ["low"]


def test_classes_that_break_the_rules_are_flagged_and_get_no_evictions(scene):
    scene.create(priority_class("highest", 1_000_000_000), priority_class("lowest", -2_000_000_000))
    flawed = {"too-high": 1_000_000_001, "system-x": 5}
    scene.sandbox.store(stored(priority_class(name, value, managed=True)) for name, value in flawed.items())
    scene.event("too-high", "InvalidPriorityClass", "above 1000000000", "default")
    scene.event("system-x", "InvalidPriorityClass", "reserved", "default")
    assert "priority_operator_flagged_classes 2.0" in scene.operator.fetch("/metrics")

    scene.run("low", "p1", 4, scene.node(cpu=4))
    for name in flawed:
        scene.submit(name, name, 4)
        scene.refused_for(name, "its class is flagged")
    assert scene.survivors() == {"low"}
