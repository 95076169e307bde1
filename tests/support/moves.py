"""Scenes in which room is scattered, for the tests of moves on a real control plane."""

import json
import threading
from contextlib import contextmanager

from priority_operator.sandbox import objects
from tests.support.kube import until

HOME = "priority-operator"
DETACHED = ".moving"


def rolled_out(scene, name):
    def complete():
        conditions = scene.get("Deployment", name)["status"].get("conditions", [])
        return any(each["reason"] == "NewReplicaSetAvailable" for each in conditions)

    until(complete)


def service(scene, name, class_name="p1", cpu=2, replicas=1, spec=None, **options):
    """A Deployment on whichever nodes there are. Returns its pods' names."""
    scene.classes(class_name)
    manifest = objects.workload("Deployment", objects.pod(name, class_name, cpu, **options), replicas)
    manifest["spec"] |= spec or {}
    scene.create(manifest)
    until(lambda: len(scene.replicas(name)) == replicas)
    rolled_out(scene, name)
    return [each["metadata"]["name"] for each in scene.replicas(name)]


def policy(scene, name="moves", app="", **spec):
    here = {"matchLabels": {"kubernetes.io/metadata.name": scene.namespace}}
    pods = {"podSelector": {"matchLabels": {"app": app}}} if app else {}
    scene.policy(objects.eviction_policy(name, namespaceSelector=here, **pods, **spec))


def detached(scene):
    pods = (each for each in scene.list("Pod") if "deletionTimestamp" not in each["metadata"])
    hashes = {
        each["metadata"]["name"]: each["metadata"].get("labels", {}).get("pod-template-hash", "")
        for each in pods
    }
    return [name for name, value in hashes.items() if value.endswith(DETACHED)]


def place_holders(scene):
    return [each for each in scene.list("Pod", HOME) if each["metadata"]["name"].startswith("place-of-")]


def replacement(scene, app, old):
    """Once it runs."""
    return until(lambda: [each for each in scene.replicas(app) if each["metadata"]["name"] not in old])[0]


def back_with_its_replica_set(scene, app, name):
    def whole():
        pods = scene.list("Pod", labelSelector=f"app={app}")
        alive = [each["metadata"] for each in pods if "deletionTimestamp" not in each["metadata"]]
        wanted = scene.get("Deployment", app)["spec"]["replicas"]
        owned = [each["name"] for each in alive if each.get("ownerReferences")]
        return name in owned and len(owned) == len(alive) == wanted and not detached(scene)

    until(whole)


def moves_of(record):
    """Each victim's app, and how it went."""
    return sorted(
        (each["owner"].partition("/")[2], each.get("move", {}).get("order", "Evicted"))
        for each in record["spec"]["victims"]
        if each["uid"] in record["status"].get("evicted", [])
    )


@contextmanager
def ready_counts(scene, app):
    """Gives the app's number of Ready pods after every single change, from a watch."""
    listing = scene.request("GET", "Pod", labelSelector=f"app={app}")
    ready = {each["metadata"]["uid"] for each in listing["items"] if _is_ready(each)}
    counts, marker = [len(ready)], f"end-of-{app}"
    params = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
    url = f"{scene.client.url}/api/v1/namespaces/{scene.namespace}/pods"
    stream = scene.client.session.get(url, params=params, stream=True, timeout=300)

    def follow():
        for event in map(json.loads, stream.iter_lines()):
            pod, meta = event["object"], event["object"]["metadata"]
            if meta["name"] == marker:
                return
            if meta.get("labels", {}).get("app") == app:
                (ready.add if event["type"] != "DELETED" and _is_ready(pod) else ready.discard)(meta["uid"])
                counts.append(len(ready))

    watcher = threading.Thread(target=follow, daemon=True)
    watcher.start()
    yield counts
    scene.create(objects.pod(marker, cpu=0, schedulingGates=[{"name": "example.com/never"}]))
    watcher.join(30)
    assert not watcher.is_alive()
    stream.close()


def _is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
