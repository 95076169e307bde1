"""Moves of real containers: a service under load, and a place holder under the full admission chain."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException

from priority_operator.sandbox import objects
from tests.nodes.shell import is_ready, shell_pod, turn_unready
from tests.support.existing import EXISTING
from tests.support.kube import Kube, until
from tests.support.moves import HOME, detached, moves_of, place_holders, policy, rolled_out

PORT = 8080
# It answers with its pod's name, after a start-up of three seconds. Like any server that is to outlive a
# rollout, it serves on for a moment after SIGTERM, until its clients have heard that it is going.
SERVER = (
    f"trap 'sleep 2; exit 0' TERM; sleep 3; mkdir /www; hostname >/www/index.html; "
    f"httpd -f -p {PORT} -h /www & wait"
)
NO_ENDPOINT = "failed: no ready endpoint"


def serve(scene):
    """Starts a Deployment of one replica behind a Service, and returns its pod's name."""
    scene.classes("p1")
    pod = objects.pod("web", "p1", scene.cpu(2))
    probe = {"httpGet": {"port": PORT}, "periodSeconds": 1, "timeoutSeconds": 30}
    pod["spec"]["containers"][0] |= {"command": ["sh", "-c", SERVER], "readinessProbe": probe}
    spec = {"selector": {"app": "web"}, "ports": [{"port": PORT}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}
    scene.apply(objects.workload("Deployment", pod), service)
    until(lambda: ready_addresses(scene))
    rolled_out(scene, "web")
    return scene.replicas("web")[0]["metadata"]["name"]


def ready_addresses(kube):
    slices = kube.list("EndpointSlice", labelSelector="kubernetes.io/service-name=web")
    endpoints = [endpoint for each in slices for endpoint in each["endpoints"] or []]
    return [each["addresses"][0] for each in endpoints if each["conditions"]["ready"]]


def ask(address):
    try:
        with closing(HTTPConnection(address, PORT, timeout=10)) as connection:
            connection.request("GET", "/")
            response = connection.getresponse()
            return (
                response.read().decode().strip() if response.status == 200 else f"failed: {response.status}"
            )
    except (OSError, HTTPException) as error:
        return f"failed: {error!r}"


@contextmanager
def requests_keep_coming(namespace):
    """Counts the answers. In place of kube-proxy, it asks each pod that the Service lists as ready."""
    kube, answers, done = Kube(EXISTING), Counter(), threading.Event()
    kube.namespace = namespace

    def keep_coming():
        while not done.wait(0.02):
            answers.update([*map(ask, ready_addresses(kube))] or [NO_ENDPOINT])

    with ThreadPoolExecutor(1) as thread:
        stream = thread.submit(keep_coming)
        try:
            yield answers
        finally:
            done.set()
        stream.result()
    print(answers)


def open_node(scene, cpu):
    """A node that has lost its cordon's taint, as the operator knows."""
    node = scene.node(cpu)
    until(lambda: not scene.get("Node", node)["spec"].get("taints"))
    scene.let_the_operator_catch_up()
    return node


def test_a_moved_service_of_one_replica_fails_no_request(scene):
    big = scene.node(cpu=4)
    old = serve(scene)
    small = open_node(scene, 2)
    with requests_keep_coming(scene.namespace) as answers:
        until(lambda: answers[old])
        scene.submit("urgent", "m6", 4)
        assert scene.placed("urgent") == big
    (pod,) = scene.replicas("web")
    new = pod["metadata"]["name"]
    assert set(answers) == {old, new} and new != old
    assert pod["spec"]["nodeName"] == small and not detached(scene)
    assert moves_of(scene.record("urgent")) == [("web", "ReplacementFirst")]

    # The client would have noticed: without a move, the same service is down while its next pod starts.
    with requests_keep_coming(scene.namespace) as answers:
        scene.delete("Pod", new)
        until(lambda: answers[NO_ENDPOINT])


def test_a_place_holder_is_admitted_and_gives_way_to_the_replacement(scene):
    assert (
        scene.get("Namespace", HOME)["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
        == "restricted"
    )
    big, linger = scene.node(cpu=4), "while [ -e /ready ]; do sleep 0.1; done; exit 143"
    scene.create(objects.workload("StatefulSet", shell_pod(scene, "db", "m6", 2, on_sigterm=linger)))
    until(lambda: any(map(is_ready, scene.replicas("db"))))
    policy(scene, asVictim={"movable": True})
    small = open_node(scene, 2)
    scene.submit("urgent", "m6", 4)
    scene.event("db-0", "Moved")
    (holder,) = place_holders(scene)
    assert holder["status"]["nominatedNodeName"] == small
    assert holder["spec"]["serviceAccountName"] == "default"  # the ServiceAccount plugin has seen it

    turn_unready(scene, "db-0")
    assert scene.placed("urgent") == big
    assert until(lambda: scene.replicas("db"))[0]["spec"]["nodeName"] == small
    assert moves_of(scene.record("urgent")) == [("db", "EvictionFirst")]
    until(lambda: not place_holders(scene))
