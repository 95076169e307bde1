"""Features for a random case whose pods claim devices. Each case has a driver and a class of its own."""

from functools import wraps

from priority_operator.model.devices.claims import FINALIZER
from priority_operator.sandbox import devices
from tests.support.devices import SCHEDULER_APPLIES_TAINT_RULES, TAINT_RULE_API
from tests.support.random_cases import cpu

_SELECTORS = (
    "device.attributes['{0}'].productName.lowerAscii().matches('^.*h100.*$')",
    "device.attributes['{0}'].architecture in ['Ampere', 'Blackwell']",
    "device.attributes['{0}'].cudaComputeCapability.isGreaterThan(semver('8.9.0'))",
    "device.attributes['{0}'].cudaComputeCapability.compareTo(semver('v9.0', true)) <= 0",
    "device.attributes['{0}'].cudaComputeCapability.major() != 9",
    "device.attributes['{0}'].cudaComputeCapability == semver('10.0.0+build')",
    "device.capacity['{0}'].memory.compareTo(quantity('80G')) >= 0",
    "device.capacity['{0}'].memory == quantity('40960Mi')",
    "device.capacity['{0}'].memory.sub(quantity('1Gi')).add(1).isLessThan(quantity('79Gi'))",
    "cel.bind(gpu, device.attributes['{0}'], gpu.uuid.endsWith('-1') || gpu.brand != 'Nvidia')",
    "device.attributes['other.example.com'].?size.orValue(1) == 1 && !has(device.attributes['{0}'].none)",
    "device.attributes['resource.kubernetes.io'].exists(name, name == 'pcieRoot')",
)


def feature(function):
    @wraps(function)
    def with_devices(case):
        if not hasattr(case, "driver"):
            _furnish(case)
        function(case)

    return with_devices


def _furnish(case):
    """Gives the nodes GPUs and most of these to pods, some of which share their claim."""
    rng = case.rng
    case.driver, case.slices = f"{case.name}.example.com", []
    case.others.append(devices.device_class(case.name, case.driver))
    for node in (each["metadata"]["name"] for each in case.some(case.nodes, 0.9)):
        models = rng.choice((["A100"], ["H100"], ["A100", "H100"], ["A100", "H100", "B200"]))
        gpus = [devices.gpu(node, index, rng.choice(models), 2) for index in range(rng.choice((2, 4, 4)))]
        case.slices.append(devices.resource_slice(node, gpus, case.driver))
        free, claims = rng.sample(range(len(gpus)), len(gpus)), []
        for pod in (each for each in case.pods if each["spec"]["nodeName"] == node):
            home = pod["metadata"]["namespace"]
            shareable = [each for each in claims if each[0]["metadata"]["namespace"] == home]
            if shareable and (not free or rng.random() < 0.3):
                claim, _, pods = rng.choice(shareable)
                pods.append(pod)
            elif taken := [free.pop() for _ in range(min(len(free), rng.choice((1, 2, 2))))]:
                spec = devices.claim_spec(devices.asking(len(taken), class_name=case.name))
                claim = devices.claim(pod["metadata"]["name"], spec, home)
                claim["metadata"]["finalizers"] = [FINALIZER]
                claims.append((claim, taken, [pod]))
            else:
                continue
            pod["spec"] |= devices.sharing(claim["metadata"]["name"])
        case.allocations += claims
    case.others += [*case.slices, *(each[0] for each in case.allocations)]


def _asking(case, count=None, selects=0.3, **fields):
    chosen = [each.format(case.driver) for each in case.some([case.rng.choice(_SELECTORS)], selects)]
    count = case.rng.choice((1, 1, 2)) if count is None else count
    return devices.asking(count, *chosen, class_name=case.name, **fields)


def _claim(case, *requests, **options):
    """By name, or from a template."""
    claims = case.spec.setdefault("resourceClaims", [])
    name, spec = f"wanted-{len(claims)}", devices.claim_spec(*requests, **options)
    by_name = case.rng.random() < 0.4
    case.others.append((devices.claim if by_name else devices.claim_template)(name, spec, case.name))
    claims.append({"name": name, "resourceClaimName" if by_name else "resourceClaimTemplateName": name})


@feature
def counts(case):
    _claim(case, _asking(case, case.rng.randint(1, 4), selects=0))


@feature
def selectors(case):
    _claim(case, _asking(case, selects=1))


@feature
def all_devices(case):
    _claim(case, _asking(case, 0, selects=0.7))


@feature
def first_available(case):
    _claim(case, [_asking(case, case.rng.choice((2, 3)), selects=1), _asking(case, selects=0.7)])


@feature
def overlapping_requests(case):
    _claim(case, _asking(case, 1, selects=0), _asking(case, 1, selects=1))


@feature
def matching_attributes(case):
    attribute = case.rng.choice((devices.PCIE_ROOT, f"{case.driver}/productName"))
    requests = case.rng.choice(([_asking(case, 2)], [_asking(case, 1), _asking(case, 1)]))
    _claim(case, *requests, matching=attribute)


@feature
def allocated_claim(case):
    """It pins the pod to a node, where only CPU can be short."""
    ours = [each[0] for each in case.allocations if each[0]["metadata"]["namespace"] == case.name]
    for claim in case.rng.sample(ours, min(1, len(ours))):
        reference = {"name": "shared", "resourceClaimName": claim["metadata"]["name"]}
        case.spec.setdefault("resourceClaims", []).append(reference)
    cpu(case)


@feature
def outdated_slices(case):
    for current in case.slices:
        node = current["spec"]["nodeName"]
        stale = [devices.gpu(node, index) for index in range(4, 8)]
        case.others.append(devices.resource_slice(node, stale, case.driver, f"{node}-old", generation=0))
    counts(case)


@feature
def extended_resource(case):
    """A device plugin serves it on some nodes. Two cases are left out, in which 1.34's alpha departs from
    later releases: a class's implicit name, and a claim beside a resource that a plugin serves.
    """
    resource = f"{case.name}.example.com/gpu"
    case.others.append(devices.device_class(f"{case.name}-plain", case.driver, extendedResourceName=resource))
    for node in case.some(case.nodes, 0.3 * (len(case.features) == 1)):
        node["status"]["allocatable"][resource] = "1"
    resources = case.spec["containers"][0]["resources"]
    resources["requests"][resource] = resources["limits"][resource] = case.rng.choice("122")


@feature
def tainted_devices(case):
    for each in case.slices:
        for device in case.some(each["spec"]["devices"], 0.6):
            device["taints"] = [{"key": "faulty", "effect": "NoSchedule"}]
    tolerations = case.some([{"key": "faulty", "operator": "Exists"}], 0.5)
    _claim(case, _asking(case, 1, selects=0, tolerations=tolerations))


@feature
def taint_rules(case):
    """Each names this case's driver or one of its pools, so that other cases are not tainted."""
    rng, pools = case.rng, [each["spec"]["pool"]["name"] for each in case.slices]
    for index in range(rng.choice((1, 2, 3)) if pools else 0):
        driver, pool = {"driver": case.driver}, {"pool": rng.choice(pools)}
        device = {"device": f"gpu-{rng.randrange(3)}"}
        selector = rng.choice((pool, pool | device, driver | device, driver | pool | device, driver))
        effect = rng.choice(("NoSchedule", "NoSchedule", "NoExecute"))
        case.others.append(devices.taint_rule(f"{case.name}-{index}", effect, TAINT_RULE_API, **selector))
    tolerations = case.some([{"key": "faulty", "operator": "Exists", "effect": "NoSchedule"}], 0.3)
    _claim(case, _asking(case, selects=0, tolerations=tolerations))


@feature
def admin_access(case):
    if len(case.features) > 1:  # it is modelled only as a pod's one request
        return
    case.namespaces[0]["metadata"]["labels"]["resource.kubernetes.io/admin-access"] = "true"
    _claim(case, _asking(case, 2, selects=0, adminAccess=True))
    cpu(case)


@feature
def only_cpu_is_short(case):
    _claim(case, _asking(case, 1, selects=0))
    cpu(case)


DEVICE_FEATURES = [
    *(counts, selectors, all_devices, first_available, overlapping_requests, matching_attributes),
    *(allocated_claim, outdated_slices, extended_resource, tainted_devices, admin_access, only_cpu_is_short),
    *[taint_rules] * SCHEDULER_APPLIES_TAINT_RULES,
]
