import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.client import V1PodSpec

from priority_operator.model import unmodelled
from priority_operator.model.pods import read_pod
from priority_operator.model.quantity import LARGEST, millis
from priority_operator.model.selectors import Requirement
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox.objects import node
from tests.support.offline import cluster_of, decision, pending, put, running, victims


def requests(**spec):
    return read_pod(json.dumps({"metadata": {"name": "a"}, "spec": spec}).encode()).template.requests


def container(restart=None, **amounts):
    return {"resources": {"requests": amounts}, **({"restartPolicy": restart} if restart else {})}


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1", 1000), ("100m", 100), (".5", 500), ("1.", 1000), ("+2k", 2 * 10**6), ("1Ki", 1024_000),
     ("1e3", 10**6), ("1E", 10**21), ("1E-3", 1), ("1n", 1), ("1500u", 2), (0.1, 100),
     ("0.1Gi", 107374182400)],
)  # fmt: skip
def test_quantities_are_exact_and_round_up(text, expected):
    assert millis(text) == expected


@pytest.mark.parametrize("text", ["", "NaN", "1K", "1 Gi", "1e", "Mi", "1e3Ki", "\N{FULLWIDTH DIGIT ONE}"])
def test_what_kubernetes_does_not_accept_is_no_quantity(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        millis(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("9" * 5000, 1000 * LARGEST), ("0." + "0" * 5000 + "1", 1), ("1e" + "9" * 5000, 1000 * LARGEST),
     ("1e-" + "9" * 5000, 1), ("0e" + "9" * 5000, 0), ("0" * 5000 + "1", 1000)],
    ids=["huge", "tiny", "huge exponent", "tiny exponent", "zero", "leading zeros"],
)  # fmt: skip
def test_quantities_of_thousands_of_digits_can_be_read(text, expected):
    assert millis(text) == expected


@pytest.mark.parametrize(
    ("label", "greater"), [(str(2**63 - 1), True), (str(2**63), False), ("0" * 30 + "2", True)]
)
def test_node_labels_are_compared_as_int64(label, greater):
    assert Requirement("size", "Gt", ("1",)).accepts(label) == greater


def test_bytes_are_summed_before_they_are_rounded():
    assert requests(containers=[container(memory="400m")] * 2)["memory"] == 1


def test_an_absurd_request_cannot_overflow():
    assert requests(containers=[container(memory="9e999999999")])["memory"] == LARGEST


def test_an_init_container_runs_beside_the_sidecars_before_it_only():
    inits = [container("Always", cpu=1), container(cpu=3), container("Always", cpu=1)]
    assert (
        requests(containers=[container(cpu=1)], initContainers=inits, overhead={"cpu": "5m"})["cpu"] == 4005
    )


def test_pod_level_requests_replace_only_what_they_name():
    got = requests(containers=[container(cpu=1, memory=5)], resources={"requests": {"cpu": 3}})
    assert got == {"pods": 1, "cpu": 3000, "memory": 5}


def test_every_spec_field_of_the_newest_client_is_classified_once():
    assert sorted(unmodelled.KNOWN_SPEC_FIELDS) == sorted(V1PodSpec.attribute_map.values())
    assert not unmodelled.MODELLED & unmodelled.NO_BEARING_ON_FIT


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"inventedNextYear": True}, "spec.inventedNextYear"),
        ({"tolerations": [{"key": "a", "operator": "Gt", "value": "1"}]}, "toleration operator Gt"),
        ({"overhead": {"cpu": "lots"}}, "cannot be read"),
    ],
)
def test_nothing_is_planned_for_what_is_not_modelled(spec, named):
    refusal = decision(cluster_of(node("n"), running("low", 1, 4, "n"), pending("urgent", 6, 4, **spec)))
    assert refusal.reason is Reason.NotModelled
    assert named in refusal.describe()


def test_no_plan_counts_on_the_node_of_a_pod_that_cannot_be_read():
    cluster = cluster_of(
        node("n"), running("low", 1, 2, "n"), running("odd", 1, "lots", "n"), pending("urgent", 6, 1)
    )
    assert decision(cluster).reason is Reason.SystemPod


def test_replicas_share_one_template():
    cluster = cluster_of(running("a", 1, 1, "n"), running("b", 1, 1, "m"))
    assert cluster.pods["default/a"].template is cluster.pods["default/b"].template


_STEPS = st.tuples(
    st.sampled_from(["pod", "node", "drop pod", "drop node"]), st.integers(0, 30), st.integers(0, 12)
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(_STEPS, max_size=120))
def test_free_room_is_right_after_any_changes_and_nothing_is_left_behind(steps):
    cluster = Cluster()
    for action, first, second in steps:
        if action == "pod":
            put(cluster, running(f"pod-{first}", 1, 1 + first % 3 + second % 2, f"node-{second}"))
        elif action == "node":
            put(cluster, node(f"node-{second}", cpu=first + 1))
        else:
            (cluster.pods if action == "drop pod" else cluster.nodes).drop(
                f"default/pod-{first}" if action == "drop pod" else f"node-{second}"
            )
    put(cluster, node("last"))  # only a resource that some node offers is counted
    expected = Counter({name: each.allocatable["cpu"] for name, each in cluster.nodes.items()})
    for pod in cluster.pods.values():
        expected[pod.node] -= pod.template.requests["cpu"]
    table, running_pods = cluster.node_table, cluster.running
    assert {name: table.free["cpu"][slot] for name, slot in table.slots.items()} == dict(expected)
    by_column = running_pods.templates.requests("cpu")[running_pods.template[running_pods.used]]
    assert by_column.sum() == sum(pod.template.requests["cpu"] for pod in cluster.pods.values())

    for store in (cluster.pods, cluster.nodes):
        for key in list(store):
            store.drop(key)
    assert not (table.slots or running_pods.rows or running_pods.on_node or running_pods.templates.slots)


@pytest.mark.parametrize(("kubelet", "evicted"), [("v1.37.2", []), ("v1.38.0-eks-1", ["low"])])
def test_an_empty_spread_selector_counts_all_pods_from_1_38(kubelet, evicted):
    nodes = [node("roomy"), node("tiny", cpu="100m")]
    nodes[0]["status"]["nodeInfo"] = {"kubeletVersion": kubelet}
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    urgent = pending("urgent", 6, 1, topologySpreadConstraints=[spread | {"labelSelector": {}}])
    assert victims(decision(cluster_of(*nodes, running("low", 1, 1, "roomy"), urgent))) == evicted
