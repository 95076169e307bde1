"""Submits workloads with the marks that Kueue 0.19 puts on their pods. `make test-kueue` checks those."""

from priority_operator.sandbox import objects
from tests.support.kube import until

PREFIX = "kueue.x-k8s.io/"
GROUP_NAME, GROUP_SIZE = f"{PREFIX}pod-group-name", f"{PREFIX}pod-group-total-count"


def marks(kind, name, size):
    """The labels and annotations of an admitted pod, without their prefix. Its user sets some of them."""
    labels = {"podset": "main", "local-queue-name": "queue", "cluster-queue-name": "queue"}
    annotations = {"workload": name}
    if kind != "Job":
        labels |= {"managed": "true", "queue-name": "queue"}
        annotations |= {"role-hash": "main"}
    if kind in ("StatefulSet", "Deployment"):
        annotations |= {"pod-suspending-parent": kind.lower()}
    if kind in ("StatefulSet", "Pod"):
        annotations |= {"pod-group-name": name, "pod-group-total-count": str(size)}
    if kind == "StatefulSet":
        annotations |= {"pod-group-serving": "true", "pod-group-fast-admission": "true"}
        annotations |= {
            "pod-group-pod-index-label": "apps.kubernetes.io/pod-index",
            "prebuilt-workload-name": name,
        }
    return labels, annotations


class MarksOnly:
    """Stands in for a Kueue that admits everything at once."""

    def __init__(self, scene):
        self.scene = scene

    def submit(self, kind, name, class_name, size, cpu=4, members=None, named_by="annotations", **options):
        """Pods that have the label `app`. The kind `Pod` makes a pod group, or these `members` of it."""
        self.scene.classes(class_name)
        pod = objects.pod(name, class_name, cpu, **options)
        metadata = pod["metadata"]
        metadata |= {"labels": {"app": name}, "annotations": metadata.get("annotations", {})}
        self.mark(metadata, kind, name, size)
        if kind == "Pod":
            metadata["annotations"] = metadata["annotations"] | {GROUP_SIZE: str(size)}
            metadata["annotations"].pop(GROUP_NAME, None)
            metadata[named_by][GROUP_NAME] = name
            pod["spec"]["restartPolicy"] = "Never"
            manifests = [
                pod | {"metadata": metadata | {"name": f"{name}-{each}"}} for each in members or range(size)
            ]
        elif kind == "Job":
            manifests = [objects.job(pod, parallelism=size, completions=size)]
        else:
            manifests = [objects.workload(kind, pod, size)]
        self.create(manifests)

    def mark(self, metadata, kind, name, size):
        for field, found in zip(("labels", "annotations"), marks(kind, name, size), strict=True):
            metadata[field] |= {PREFIX + key: value for key, value in found.items()}

    def create(self, manifests):
        self.scene.create(*manifests)

    def set_quota(self, cpu):
        """Only a real Kueue has one."""

    def submit_in_place_of(self, job, *arguments):
        """Does what Kueue does when a higher workload needs a Job's quota."""
        self.set_active(job, False)
        until(lambda: not self.scene.replicas(job))
        self.submit(*arguments)

    def set_active(self, job, active):
        self.scene.patch("Job", job, {"spec": {"suspend": not active}})
