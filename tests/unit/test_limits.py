"""What one tenant's large objects cost, and that a limit neither shields a victim nor exposes one."""

import gc
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priority_operator.model import limits
from priority_operator.model.hashed import HashedLabels
from priority_operator.model.nodes import NodeTable, read_node
from priority_operator.model.selector_index import SelectorIndex
from priority_operator.model.selectors import Requirement, Selector
from priority_operator.planner.reasons import Reason
from priority_operator.sandbox.objects import node
from tests.support import storage
from tests.support.noisy_tenant import NoisyTenant
from tests.support.offline import REQUIRED, cluster_of, decision, pdb, pending, put, running, towards, victims

HOST, ZONE, GPU = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "nvidia.com/gpu"
MANY_LABELS = {f"label-{n}": "x" for n in range(5000)}
MANY_RESOURCES = {f"example.com/r{n}": "1" for n in range(4000)}


def bytes_kept(action):
    tracemalloc.start()
    try:
        action()
        gc.collect(0)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def repelling(count, key=HOST, **scope):
    """Of its terms, only the last selects a pod that the tests have."""
    apps = [*(f"app-{n}" for n in range(count - 1)), "web"]
    terms = [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **scope} for app in apps]
    return {"podAntiAffinity": {REQUIRED: terms}}


def host_ports(manifest, numbers):
    manifest["spec"]["containers"][0]["ports"] = [{"hostPort": each} for each in numbers]
    return manifest


def test_pods_with_5000_labels_take_little_memory():
    cluster, pods = cluster_of(), list(NoisyTenant(scale=10 / 260).labelled_pods())
    assert bytes_kept(lambda: put(cluster, *pods)) < 50_000 * len(pods)
    assert len(cluster.pods) == 10


@pytest.mark.parametrize("on", ["", "n"])
def test_pods_that_name_new_resources_leave_nothing_behind(on):
    cluster = cluster_of(*(node(f"n{index or ''}") for index in range(300)))
    pods = [NoisyTenant().resource_namer(index, on=on) for index in range(10)]

    def come_and_go():
        for pod in pods:
            put(cluster, pod).pods.drop(f"noisy/{pod['metadata']['name']}")

    assert bytes_kept(come_and_go) < 100_000


@pytest.mark.parametrize(("selected", "evicted"), [("web", False), ("other", True)])
def test_labels_past_the_limit_hide_a_pod_from_no_pdb_and_put_it_under_no_other(selected, evicted):
    low = running("low", 1, 4, "n", labels=MANY_LABELS | {"app": "web"})
    answer = decision(cluster_of(node("n"), low, pdb("pdb", {"app": selected}, 0), pending("urgent", 6, 4)))
    assert victims(answer) == ["low"] if evicted else answer.reason is Reason.PDB


def test_pods_with_very_many_labels_still_repel_and_are_still_served():
    low = running("low", 1, 1, "n", labels=MANY_LABELS | {"app": "web"})
    urgent = pending("urgent", 6, 1, labels=MANY_LABELS, affinity=towards("podAntiAffinity", "web"))
    assert victims(decision(cluster_of(node("n"), low, urgent))) == ["low"]


@pytest.mark.parametrize("node_first", [True, False])
def test_a_gpu_among_4000_resources_is_seen_and_freed(node_first):
    parts = [node("n", resources={GPU: "1"}), running("low", 1, 1, "n", requests=MANY_RESOURCES | {GPU: "1"})]
    cluster = cluster_of(*parts[:: 1 if node_first else -1], pending("urgent", 6, 1, requests={GPU: "1"}))
    assert victims(decision(cluster)) == ["low"]
    cluster.pods.drop("default/low")
    assert decision(cluster).fits_now


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"requests": MANY_RESOURCES}, "over 64 resource names"),
        ({"affinity": repelling(17)}, "over 16 terms"),
        ({"tolerations": [{"key": f"k{n}", "operator": "Exists"} for n in range(1001)]}, "32 KiB or 1,000"),
        ({"volumes": storage.mounts(*(f"c{n}" for n in range(129)))}, "over 128 volume"),
        ({"resourceClaims": [{"name": f"c{n}", "resourceClaimName": "c"} for n in range(33)]}, "over 32 dev"),
    ],
)
def test_a_pending_pod_past_a_limit_is_told_which(options, named):
    refusal = decision(cluster_of(node("n"), running("low", 1, 4, "n"), pending("urgent", 6, 4, **options)))
    assert refusal.reason is Reason.NotModelled
    assert named in refusal.describe()


@pytest.mark.parametrize(
    ("scope", "namespace", "app", "repelled"),
    [
        ({}, "default", "web", True),
        ({}, "default", "other", False),
        ({}, "theirs", "web", False),
        ({"namespaceSelector": {}}, "theirs", "web", True),
        ({"namespaceSelector": {}}, "theirs", "other", False),
    ],
)
def test_a_running_pod_with_2000_terms_repels_whom_they_select(scope, namespace, app, repelled):
    low = running("low", 1, 1, "n", namespace=namespace, affinity=repelling(2000, ZONE, **scope))
    cluster = cluster_of(node("n", labels={ZONE: "a"}), low, pending("urgent", 6, 1, labels={"app": app}))
    assert victims(decision(cluster)) == ["low"] * repelled


def test_a_running_pod_with_too_many_ports_is_evicted_for_one_of_them():
    low = host_ports(running("low", 1, 1, "n"), range(1, 5000))
    assert victims(decision(cluster_of(node("n"), low, host_ports(pending("urgent", 6, 1), [4999])))) == [
        "low"
    ]


def test_a_running_pod_with_too_many_volumes_is_evicted_for_its_attachments():
    driver = {"name": storage.DRIVER, "allocatable": {"count": 1}}
    cluster = cluster_of(
        node("n"),
        storage.manifest("CSINode", "n", spec={"drivers": [driver]}),
        running("low", 1, 1, "n", volumes=storage.mounts(*(f"missing-{n}" for n in range(200)), "theirs")),
        pending("urgent", 6, 1, volumes=storage.mounts("ours")),
    )
    for volume, claim in map(storage.bound_claim, ("ours", "theirs")):
        claim["metadata"]["namespace"] = "default"
        put(cluster, volume, claim)
    assert victims(decision(cluster)) == ["low"]


def test_a_pdb_with_a_huge_selector_still_covers_its_pod_and_no_stranger():
    budget = pdb("pdb", {"team": "a"}, 0)
    apps = [*(f"app-{n}" for n in range(5000)), "web"]
    budget["spec"]["selector"]["matchExpressions"] = [{"key": "app", "operator": "In", "values": apps}]
    covered = running("covered", 1, 2, "n", labels={"team": "a", "app": "web"})
    stranger = running("stranger", 2, 2, "n", labels={"team": "b", "app": "web"})
    cluster = cluster_of(node("n"), budget, covered, stranger, pending("urgent", 6, 2))
    assert victims(decision(cluster)) == ["stranger"]


def test_hundreds_of_pdbs_that_share_a_label_are_told_apart():
    budgets = [pdb(f"db-{n}", {"name": "postgres", "instance": f"db-{n}"}, 1) for n in range(500)]
    cluster = cluster_of(
        *budgets, running("low", 1, 1, "n", labels={"name": "postgres", "instance": "db-400"})
    )
    assert cluster.pdb_index.keys_over(cluster.pods["default/low"].template) == ("default/db-400",)


def test_hundreds_of_pdbs_that_list_values_of_one_label_are_told_apart():
    budgets = [pdb(f"app-{n}", {}, 1) for n in range(500)]
    for n, budget in enumerate(budgets):
        either = {"key": "app", "operator": "In", "values": [f"app-{n}", f"app-{n}-canary"]}
        budget["spec"]["selector"]["matchExpressions"] = [either]
    cluster = cluster_of(*budgets, running("low", 1, 1, "n", labels={"app": "app-400-canary"}))
    assert cluster.pdb_index.keys_over(cluster.pods["default/low"].template) == ("default/app-400",)


def test_too_many_pdbs_to_try_hide_a_pod_from_none():
    budgets = [pdb(f"pdb-{n}", {}, 0) for n in range(2 * limits.PDBS_TRIED)]
    for budget in budgets[:-1]:
        budget["spec"]["selector"]["matchExpressions"] = [{"key": "app", "operator": "DoesNotExist"}]
    low = running("low", 1, 4, "n", labels={"app": "web"})
    refusal = decision(cluster_of(node("n"), *budgets, low, pending("urgent", 6, 4)))
    assert refusal.reason is Reason.OverlappingPDBs


def test_naming_a_node_as_its_owner_does_not_make_a_pod_static():
    cluster = cluster_of(node("n"), running("low", 1, 4, "n", owner="Node/n"), pending("urgent", 6, 4))
    assert victims(decision(cluster)) == ["low"]


_KEYS, _VALUES = st.sampled_from("abc"), st.sampled_from(["", "x", "y"])
_LABELS = st.dictionaries(_KEYS, _VALUES)
_REQUIREMENTS = st.one_of(
    st.builds(
        Requirement, _KEYS, st.sampled_from(["In", "NotIn"]), st.tuples(_VALUES) | st.tuples(_VALUES, _VALUES)
    ),
    st.builds(Requirement, _KEYS, st.sampled_from(["Exists", "DoesNotExist"]), st.just(())),
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(_LABELS, st.lists(_REQUIREMENTS, max_size=3), _LABELS)
def test_every_shortcut_agrees_with_the_plain_selector(required, expressions, labels):
    selector = Selector(required, tuple(expressions))
    matches = selector.matches(labels)
    assert selector.matches(HashedLabels(labels)) == selector.widened().matches(labels) == matches

    nodes = NodeTable()
    nodes.replace(None, read_node(json.dumps({"metadata": {"name": "n", "labels": labels}}).encode()))
    assert nodes.matching(selector.requirements).any() == matches

    index = SelectorIndex()
    index.add("team", "entry", selector)
    for kept in (labels, HashedLabels(labels)):
        assert list(index.candidates("team", kept)) == ["entry"] or not matches
