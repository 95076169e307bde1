"""A JobSet makes `replicas` Jobs of each of its replicatedJobs."""

from collections.abc import Iterator

from priority_operator.analysis.inputs.manifests import Manifest, dig
from priority_operator.analysis.simulation.frameworks.members import (
    After,
    Member,
    Resource,
    alone_in_domain,
    count,
    marked,
    unique_key,
    with_more,
    with_spec,
)

NAME = "jobset.sigs.k8s.io/jobset-name"
JOB_KEY = "jobset.sigs.k8s.io/job-key"
_PRIORITY = "jobset.sigs.k8s.io/priority"
_INDEX = "batch.kubernetes.io/job-completion-index"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"  # an administrator has labelled each Job's nodes


def members(jobset: Resource) -> Iterator[Member]:
    in_order = dig(jobset.spec, "startupPolicy").get("startupPolicyOrder") == "InOrder"
    earlier: list[str] = []
    for replicated in jobset.spec["replicatedJobs"]:
        after = [After(role, "running") for role in earlier[-1:] if in_order]
        for each in replicated.get("dependsOn", ()):
            if each["name"] not in earlier:
                raise ValueError(f"{replicated['name']} depends on {each['name']}, which must come before it")
            after.append(After(each["name"], "complete" if each["status"] == "Complete" else "running"))
        for index in range(count(replicated, "replicas", 1)):
            if not (pods := _pods_of_job(jobset, replicated, index, tuple(after))):
                break
            yield from pods
        earlier.append(replicated["name"])


def _pods_of_job(
    jobset: Resource, replicated: Manifest, job_index: int, after: tuple[After, ...]
) -> Iterator[Member] | None:
    role, job = replicated["name"], {"completionMode": "Indexed"} | replicated["template"]["spec"]
    parallelism = count(job, "parallelism", 1)
    size = min(parallelism, count(job, "completions", parallelism))
    name, placement = f"{jobset.name}-{role}-{job_index}", _placement_annotations(jobset, replicated)
    labels = {
        NAME: jobset.name,
        JOB_KEY: unique_key(f"{jobset.namespace}/{name}"),
        "jobset.sigs.k8s.io/replicatedjob-name": role,
        "jobset.sigs.k8s.io/job-index": job_index,
        "batch.kubernetes.io/job-name": name,
        "job-name": name,
    }
    template, topology = marked(job["template"], labels, placement), placement.get(_EXCLUSIVE, "")
    priority = str(jobset.priority_of(template))
    if _BY_NODE_SELECTOR in placement:
        template, topology = _on_labelled_nodes(template, f"{jobset.namespace}_{name}"), ""
    else:
        template = marked(template, {_PRIORITY: priority})

    def pod(index: int) -> Member:
        own = marked(template, {_INDEX: index}) if job["completionMode"] == "Indexed" else template
        member = Member(f"{name}-{index}", f"Job/{name}", own, role, after, job=job)
        if topology and index:
            return member._replace(follows=f"{name}-0", topology=topology)
        if topology:  # a Job excludes only those of its own priority, so that it can preempt the others
            equals = {"key": _PRIORITY, "operator": "In", "values": [priority]}
            return member._replace(template=alone_in_domain(own, topology, JOB_KEY, equals, everywhere=True))
        return member

    return map(pod, range(size)) if size else None


def _placement_annotations(jobset: Resource, replicated: Manifest) -> Manifest:
    found: Manifest = {}
    for annotations in (jobset.annotations, dig(replicated, "template", "metadata", "annotations")):
        if _EXCLUSIVE in annotations:
            found |= {key: annotations[key] for key in (_EXCLUSIVE, _BY_NODE_SELECTOR) if key in annotations}
    return found


def _on_labelled_nodes(template: Manifest, job: str) -> Manifest:
    selector = dig(template, "spec", "nodeSelector") | {"alpha.jobset.sigs.k8s.io/namespaced-job": job}
    toleration = {"key": "alpha.jobset.sigs.k8s.io/no-schedule", "operator": "Exists", "effect": "NoSchedule"}
    return with_more(with_spec(template, nodeSelector=selector), "tolerations", toleration)
