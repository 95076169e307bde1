"""Does to the manifests what each installer or platform does. Only Helm itself is run."""

import base64
import json
import shutil
import ssl

import pytest

from priority_operator.analysis.adopt.handover import adopted, portable, released
from priority_operator.controller.admission.certificates import ca_bundle, issue
from priority_operator.policy.gitops import for_git
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import CONFIGURER, Replica, keep_pods_out
from tests.support.helm import CHART, Helm, named, rendered
from tests.support.kube import Kube, Refused, until

HOME = "priority-operator"
DEFAULT = objects.priority_class("default", 1, globalDefault=True)
WEBHOOK_KINDS = ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")


@pytest.fixture
def empty(private):
    scene = private(installed=False, controllers="")
    keep_pods_out(scene.sandbox)
    return scene


def pod_templates(manifests):
    return [each["spec"]["template"] for each in manifests if each["kind"] == "Deployment"]


def test_without_the_leases_that_argo_cd_leaves_out_it_leads_and_admits_a_default(empty):
    empty.sandbox.apply([each for each in rendered("--include-crds") if each["kind"] != "Lease"])
    empty.operator = Replica(empty.sandbox)
    empty.operator.start()
    empty.operator.wait_until_leading()
    until(lambda: empty.admits(DEFAULT))
    empty.create(DEFAULT)
    with pytest.raises(Refused, match="forbidden"):
        other = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "other"}}
        Kube(empty.operator.kubeconfig).request("PUT", "Lease", "other", HOME, other)

    holder = empty.get("Lease", HOME, HOME)["spec"]["holderIdentity"]
    empty.delete("Lease", HOME, HOME)
    assert until(lambda: empty.get("Lease", HOME, HOME))["spec"]["holderIdentity"] == holder
    assert "Lost the Lease" not in empty.operator.log


def test_a_replica_that_can_have_no_lease_is_not_ready(empty):
    manifests = [each for each in rendered("--include-crds") if each["kind"] != "Lease"]
    role = named(manifests, "Role")
    role["rules"][0]["verbs"].remove("create")
    empty.sandbox.apply(manifests)
    operator = Replica(empty.sandbox)
    operator.start(wait=False)
    until(lambda: '"Ready"' in operator.log and "Cannot take or renew the Lease" in operator.log)
    assert operator.fetch("/readyz") is None
    empty.sandbox.apply([named(rendered(), "Role")])
    until(lambda: operator.fetch("/readyz"))


def test_the_chart_has_its_crds_once_flux_has_dropped_symbolic_links(tmp_path):
    def links(folder, names):
        return [name for name in names if (CHART / folder / name).is_symlink()]

    chart = shutil.copytree(CHART, tmp_path / "chart", ignore=links)
    crds = [each for each in rendered("--include-crds", chart=chart) if each["kind"].endswith("Definition")]
    assert {each["spec"]["names"]["kind"] for each in crds} == {
        "PriorityPolicy",
        "EvictionPolicy",
        "Preemption",
    }


def test_the_pods_leave_their_user_and_groups_for_openshift_to_assign():
    templates = pod_templates(rendered())
    assert len(templates) == 2
    for spec in (each["spec"] for each in templates):
        assert spec["securityContext"]["runAsNonRoot"]
        for holder in (spec, *spec["containers"]):
            assert not holder["securityContext"].keys() & {"runAsUser", "runAsGroup", "fsGroup"}


def test_helm_upgrades_after_aks_has_rewritten_the_namespace_selectors(empty):
    helm = Helm(empty.kubeconfig)
    helm("install", "priority", CHART, createNamespace=False)
    Replica(empty.sandbox).start()
    empty.classes("p1")
    empty.policy(objects.priority_policy("team", defaultClass="p1"))
    not_aks = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}
    for kind in WEBHOOK_KINDS:
        selector = empty.get(kind, HOME)["webhooks"][0]["namespaceSelector"]
        value = {"matchExpressions": [*selector.get("matchExpressions", []), not_aks]}
        patch = json.dumps([{"op": "add", "path": "/webhooks/0/namespaceSelector", "value": value}])
        empty.kubectl("patch", kind, HOME, "--type=json", "--field-manager=admissionsenforcer", "-p", patch)
    rewritten = [empty.get(kind, HOME)["webhooks"] for kind in WEBHOOK_KINDS]

    helm("upgrade", "priority", CHART, createNamespace=False, image="example.com/op:2")
    assert [empty.get(kind, HOME)["webhooks"] for kind in WEBHOOK_KINDS] == rewritten
    until(lambda: empty.admits(objects.pod("probe"))["spec"]["priority"] == 1)
    assert empty.admits(objects.pod("probe", namespace="kube-system"))["spec"]["priority"] == 0


def test_the_usual_values_reach_pods_that_the_api_server_accepts(scene):
    term = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["system"]}]}
    on_nodes = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"team": "platform"}}}
    values = {
        "podLabels": {"team": "platform", "app.kubernetes.io/name": "would-break-the-selector"},
        "podAnnotations": {"prometheus.io/scrape": "true", "note": 'a: "b"\n{{ c }} — д'},
        "affinity": on_nodes
        | {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "topologySpreadConstraints": [
            {"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        ],
        "podSecurityContext": {"fsGroup": 2000},
        "securityContext": {"runAsUser": 1000},
        "extraEnv": [{"name": "NO_PROXY", "value": "10.0.0.0/8"}],
        "extraArgs": ["--scheduler-name", "bin-packing"],
        "extraVolumes": [{"name": "extra", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
        "classes": {"everyone": {"value": 10, "globalDefault": True}},
    }
    manifests = [each for each in rendered(**values) if each["kind"] in ("Deployment", "PriorityClass")]
    text = "\n".join(map(json.dumps, manifests))
    accepted = json.loads(scene.kubectl("apply", "--dry-run=server", "-ojson", "-f-", stdin=text).stdout)[
        "items"
    ]

    assert named(accepted, "PriorityClass", "everyone")["globalDefault"]
    operator, configurer = (
        named(accepted, "Deployment", name)["spec"]["template"] for name in (HOME, f"{HOME}-admission")
    )
    for template in (operator, configurer):
        spec, container = template["spec"], template["spec"]["containers"][0]
        assert template["metadata"]["labels"]["team"] == "platform"
        assert template["metadata"]["annotations"] == values["podAnnotations"]
        assert (spec["securityContext"]["fsGroup"], spec["securityContext"]["runAsNonRoot"]) == (2000, True)
        assert container["securityContext"]["runAsUser"] == 1000
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["env"][1:] == values["extraEnv"]
        assert container["volumeMounts"][1:] == values["extraVolumeMounts"]
        assert spec["tolerations"][0] == values["tolerations"][0]
    assert (operator["spec"]["affinity"], configurer["spec"]["affinity"]) == (values["affinity"], on_nodes)
    assert operator["spec"]["topologySpreadConstraints"] == values["topologySpreadConstraints"]
    assert operator["spec"]["containers"][0]["args"] == values["extraArgs"]
    assert "args" not in configurer["spec"]["containers"][0]


def test_with_cert_manager_its_certificate_is_served_and_its_bundles_are_left_alone(empty):
    manifests = rendered("--include-crds", certManager={"enabled": True})
    certificate = named(manifests, "Certificate")["spec"]
    authority = named(manifests, "Issuer", certificate["issuerRef"]["name"])["spec"]["ca"]["secretName"]
    assert named(manifests, "Certificate", f"{HOME}-ca")["spec"]["secretName"] == authority
    empty.sandbox.apply([each for each in manifests if each["apiVersion"] != "cert-manager.io/v1"])

    pems = [issue(*certificate["dnsNames"]) for _ in range(2)]
    for kind in WEBHOOK_KINDS:
        annotations = empty.get(kind, HOME)["metadata"]["annotations"]
        assert annotations["cert-manager.io/inject-ca-from"] == f"{HOME}/{HOME}"
        empty.patch(
            kind, HOME, [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": ca_bundle(pems)}]
        )
    operator = Replica(empty.sandbox)
    for pem in pems:
        public, marker, key = pem.partition(b"-----END CERTIFICATE-----\n")
        files = {"tls.crt": public + marker, "tls.key": key}
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        empty.patch("Secret", certificate["secretName"], {"data": data}, HOME)
        if pem is pems[0]:
            operator.start()
        until(lambda pem=pem: ssl.get_server_certificate((operator.address, 9443)).encode() in pem)
        until(lambda: empty.admits(DEFAULT))
    config = empty.get(WEBHOOK_KINDS[0], HOME)["webhooks"][0]["clientConfig"]
    assert config["caBundle"] == ca_bundle(pems)
    assert config["service"]["path"].startswith("/global-default/")
    assert "Cannot" not in empty.sandbox.processes.log(CONFIGURER).read_text()

    empty.sandbox.apply(rendered())  # and back to the built-in way
    until(lambda: ssl.get_server_certificate((operator.address, 9443)).encode() not in pems[1])
    until(lambda: empty.admits(DEFAULT))


def test_an_issuer_of_the_users_own_replaces_the_charts():
    issuer = {"kind": "ClusterIssuer", "name": "internal"}
    manifests = rendered(certManager={"enabled": True, "issuerRef": issuer})
    (certificate,) = (each for each in manifests if each["apiVersion"] == "cert-manager.io/v1")
    assert certificate["spec"]["issuerRef"] == issuer


def sync_as_argo_cd(scene, manifest):
    """In an Application that has server-side apply on."""
    options = (
        manifest["metadata"].get("annotations", {}).get("argocd.argoproj.io/sync-options", "").split(",")
    )
    flags = ["--force"] * ("Force=true" in options) + ["--server-side"] * (
        "ServerSideApply=false" not in options
    )
    scene.kubectl("apply", *flags, "-f-", stdin=json.dumps(manifest))


def sync_as_flux(scene, manifest):
    def apply(*flags, check):
        owner = ("--server-side", "--force-conflicts", "--field-manager=kustomize-controller")
        return scene.kubectl("apply", *owner, *flags, "-f-", stdin=json.dumps(manifest), check=check)

    forced = manifest["metadata"].get("annotations", {}).get("kustomize.toolkit.fluxcd.io/force") == "enabled"
    if forced and "is invalid" in apply("--dry-run=server", check=False).stderr:
        scene.delete("PriorityClass", manifest["metadata"]["name"])
    apply(check=True)


def handling(scene, name="prod"):
    stored = scene.get("PriorityClass", name)
    annotations = stored["metadata"].get("annotations", {})
    return stored["preemptionPolicy"], annotations.get("priorityoperator.dev/preemption")


MANAGED, STOCK = ("Never", "managed"), ("PreemptLowerPriority", None)


@pytest.mark.parametrize("source", ["adopt", "chart"])
@pytest.mark.parametrize("sync", [sync_as_argo_cd, sync_as_flux])
def test_a_class_is_adopted_and_released_from_git_alone(scene, sync, source):
    def committed(managed):
        if source == "chart":
            return named(
                rendered(classes={"prod": {"value": 1000, "managed": managed}}), "PriorityClass", "prod"
            )
        return for_git((adopted if managed else released)(portable(scene.get("PriorityClass", "prod"))))

    sync(scene, objects.priority_class("prod", 1000))
    for managed, expected in ((True, MANAGED), (False, STOCK)):
        sync(scene, manifest := committed(managed))
        assert handling(scene) == expected
        assert "last-applied" not in json.dumps(manifest)
        uid = scene.get("PriorityClass", "prod")["metadata"]["uid"]
        sync(scene, manifest)
        assert scene.get("PriorityClass", "prod")["metadata"]["uid"] == uid


def test_a_class_is_adopted_and_released_by_helm_upgrade(empty):
    def release(*command, managed, **default):
        classes = {"prod": {"value": 1000, "managed": managed, **default}}
        return Helm(empty.kubeconfig)(
            *command, "priority", CHART, check=False, createNamespace=False, classes=classes
        )

    assert not release("install", managed=False, globalDefault=True).stderr
    Replica(empty.sandbox).start()
    until(lambda: not empty.admits(DEFAULT) and "prod" in empty.refusal)
    assert "set classes.prod.globalDefault" in release("upgrade", managed=True).stderr
    assert handling(empty) == STOCK

    for style in ("--server-side=true", "--server-side=false"):  # Helm 4's and Helm 3's
        for managed, expected in ((True, MANAGED), (False, STOCK)):
            assert not release("upgrade", style, managed=managed, globalDefault=True).stderr
            stored = empty.get("PriorityClass", "prod")
            assert (handling(empty), stored["globalDefault"]) == (expected, True)
        assert not release("upgrade", style, managed=False, globalDefault=True).stderr
        assert empty.get("PriorityClass", "prod")["metadata"]["uid"] == stored["metadata"]["uid"]
