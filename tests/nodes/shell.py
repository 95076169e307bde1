"""Pods that run a shell script. On these nodes the `pause` image is busybox."""

from priority_operator.sandbox import objects
from tests.support.kube import until

KEEP = ["example.com/keep"]  # so that a pod's last status can be read


def shell_pod(scene, name, class_name, cpu, on="", *, on_sigterm, **options):
    """It is Ready once its trap is set, and for as long as /ready exists."""
    scene.classes(class_name)
    manifest = objects.pod(name, class_name, scene.cpu(cpu), on, **options)
    script = f"trap '{on_sigterm}' TERM; touch /ready; sleep inf & wait"
    probe = {
        "exec": {"command": ["ls", "/ready"]},
        "periodSeconds": 1,
        "timeoutSeconds": 30,
        "failureThreshold": 1,
    }
    manifest["spec"]["containers"][0] |= {"command": ["sh", "-c", script], "readinessProbe": probe}
    return manifest


def run(scene, *manifests):
    scene.create(*manifests)
    for each in manifests:
        until(lambda each=each: is_ready(scene.get("Pod", each["metadata"]["name"])))


def turn_unready(scene, name):
    """Unchecked, since the command can end with its container."""
    scene.kubectl("exec", f"--namespace={scene.namespace}", name, "--", "rm", "/ready", check=False)


def condition(pod, kind):
    return next((each for each in pod["status"].get("conditions", []) if each["type"] == kind), {})


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True"
