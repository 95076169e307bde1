"""Kubeflow's PyTorchJob and MPIJob, which make their pods themselves and name each by its index."""

from collections.abc import Iterator

from priority_operator.analysis.inputs.manifests import Manifest, dig
from priority_operator.analysis.simulation.frameworks.members import (
    After,
    Member,
    Resource,
    count,
    marked,
    with_more,
    with_spec,
)

NAME, ROLE, TYPE, INDEX = (
    f"training.kubeflow.org/{each}" for each in ("job-name", "job-role", "replica-type", "replica-index")
)
_WAITS_FOR_MASTER = {
    "name": "init-pytorch",
    "resources": {"requests": {"cpu": "50m", "memory": "10Mi"}, "limits": {"cpu": "100m", "memory": "20Mi"}},
}


def pytorch_members(job: Resource) -> Iterator[Member]:
    specs = _by_type(job.spec["pytorchReplicaSpecs"], "master", "worker")
    for role, spec in specs.items():
        template = _with_elastic_range(spec["template"], dig(job.spec, "elasticPolicy"))
        if role == "worker" and "master" in specs:
            template = with_more(template, "initContainers", _WAITS_FOR_MASTER)
        for index in range(count(spec, "replicas", 1)):
            labels: dict[str, object] = {NAME: job.name, TYPE: role, INDEX: index}
            if role == "master" or ("master" not in specs and index == 0):
                labels[ROLE] = "master"
            yield Member(
                f"{job.name}-{role}-{index}", f"PyTorchJob/{job.name}", marked(template, labels), role
            )


def mpi_members(job: Resource) -> Iterator[Member]:
    """Of the MPI Operator, whose launcher is the pod of a Job."""
    specs = _by_type(job.spec["mpiReplicaSpecs"], "worker", "launcher")
    yield from _mpi_workers(job, specs, {ROLE: "worker"})
    name = f"{job.name}-launcher"
    template = marked(specs["launcher"]["template"], {NAME: job.name, ROLE: "launcher"})
    limit = {key: value for key, value in dig(job.spec, "runPolicy").items() if key == "backoffLimit"}
    waits = job.spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
    after = After("worker", "running" if waits else "created")
    spec = {"template": template, "podReplacementPolicy": "Failed", **limit}
    yield Member(name, f"Job/{name}", template, "launcher", (after,), job=spec)


def mpi_v1_members(job: Resource) -> Iterator[Member]:
    """Of the Training Operator, which serves the same kind under another version."""
    specs = _by_type(job.spec["mpiReplicaSpecs"], "worker", "launcher")
    yield from _mpi_workers(job, specs, {TYPE: "worker"})
    template = marked(specs["launcher"]["template"], {NAME: job.name, TYPE: "launcher", ROLE: "master"})
    after = After("worker", "created")
    yield Member(f"{job.name}-launcher", f"MPIJob/{job.name}", template, "launcher", (after,))


def _mpi_workers(job: Resource, specs: Manifest, labels: dict[str, object]) -> Iterator[Member]:
    first = int(bool(job.spec.get("runLauncherAsWorker")))
    for index in range(count(specs.get("worker", {}), "replicas", 0)):
        template = marked(specs["worker"]["template"], {NAME: job.name, INDEX: first + index, **labels})
        yield Member(f"{job.name}-worker-{index}", f"MPIJob/{job.name}", template, "worker")


def _by_type(specs: Manifest, *types: str) -> Manifest:
    for written in specs:
        if written.lower() not in types:
            raise ValueError(
                f"there is no replica type {written}; write {' or '.join(map(str.title, types))}"
            )
    return {written.lower(): spec for written, spec in specs.items()}


def _with_elastic_range(template: Manifest, policy: Manifest) -> Manifest:
    """The pods show their job's minimum only in this variable."""
    if "minReplicas" not in policy and "maxReplicas" not in policy:
        return template
    least = count(policy, "minReplicas", policy.get("maxReplicas", 0))
    variable = {"name": "PET_NNODES", "value": f"{least}:{count(policy, 'maxReplicas', least)}"}
    containers = [each | {"env": [*each.get("env", ()), variable]} for each in template["spec"]["containers"]]
    return with_spec(template, containers=containers)
