"""Services as victims, under the real Deployment and ReplicaSet controllers."""

from collections import Counter


def test_a_burst_leaves_every_service_a_replica_while_another_pod_can_go(scene):
    for _ in range(5):
        scene.node(cpu=4)
    scene.deploy("only", "p1", 4)
    scene.deploy("three", "p1", 4, replicas=3)
    scene.run("bare", "p1", 4, "", age=24 * 3600)
    for index in range(3):
        scene.submit(f"urgent-{index}", "m6", 4)
    for index in range(3):
        scene.placed(f"urgent-{index}")
    assert Counter(name.partition("-")[0] for name in scene.evicted()) == {"three": 2, "bare": 1}
    assert [len(scene.replicas(name)) for name in ("only", "three")] == [1, 1]
