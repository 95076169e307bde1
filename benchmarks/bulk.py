"""Gives a bare pod the bulk that real ones have: about 6 kB of JSON."""


def bulked_up(pod):
    name = pod["metadata"]["name"]
    main = pod["spec"]["containers"][0]
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    main |= {
        "env": [
            {"name": f"SETTING_NUMBER_{index}", "value": f"some-value-{index}.example.com"}
            for index in range(24)
        ],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "volumeMounts": [{"name": each, "mountPath": f"/var/run/{each}"} for each in ("config", "token")],
    }
    pod["spec"]["containers"].append(
        {"name": "proxy", "image": main["image"], "args": ["--concurrency=2"] * 8}
    )
    pod["spec"]["serviceAccountName"] = "default"
    pod["spec"]["volumes"] = [
        {"name": "config", "configMap": {"name": "config"}},
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    ]
    pod["spec"]["tolerations"] = [
        {
            "key": f"node.kubernetes.io/{each}",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": 300,
        }
        for each in ("not-ready", "unreachable")
    ]
    pod["metadata"]["annotations"] = {
        f"example.com/checksum-{index}": name.ljust(64, "0") for index in range(6)
    }
    if "status" in pod:
        _add_history(pod)
    return pod


def _add_history(pod):
    started = pod["status"]["startTime"]
    pod["status"]["conditions"] = [
        {"type": each, "status": "True", "lastTransitionTime": started}
        for each in ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    ]
    pod["status"]["containerStatuses"] = [
        {
            "name": each["name"],
            "image": each["image"],
            "imageID": "sha256:" + "0" * 64,
            "containerID": "containerd://" + "1" * 64,
            "ready": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": started}},
            "resources": each.get("resources", {}),
            "allocatedResources": each.get("resources", {}).get("requests", {}),
        }
        for each in pod["spec"]["containers"]
    ]
    environment = {
        f'k:{{"name":"SETTING_NUMBER_{index}"}}': {".": {}, "f:name": {}, "f:value": {}}
        for index in range(24)
    }
    owned = {
        "f:spec": {"f:priorityClassName": {}, "f:containers": {'k:{"name":"main"}': {"f:env": environment}}}
    }
    entry = {
        "manager": "kube-controller-manager",
        "operation": "Update",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
    }
    pod["metadata"]["managedFields"] = [entry | {"fieldsV1": owned}]
