"""The features that a node must list in `status.declaredFeatures` to run a pod (KEP-5328)."""

import msgspec

from priority_operator.model.store import Json
from priority_operator.model.wire import Wire


class _RestartRule(Wire, frozen=True):
    action: str = ""


class _Mount(Wire, frozen=True):
    bind_mount_options: tuple[str, ...] = ()


class _Container(Wire, frozen=True):
    restart_policy_rules: tuple[_RestartRule, ...] = ()
    volume_mounts: tuple[_Mount, ...] = ()


class _Spec(Wire, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    host_network: bool = False
    host_users: bool = True


class _Pod(Wire, frozen=True):
    spec: _Spec = _Spec()


_decode = msgspec.json.Decoder(_Pod).decode


def needed_features(pod_json: Json) -> tuple[str, ...]:
    spec = _decode(pod_json).spec
    containers = spec.containers + spec.init_containers
    uses = {
        "RestartAllContainersOnContainerExits": any(
            rule.action == "RestartAllContainers" for each in containers for rule in each.restart_policy_rules
        ),
        "UserNamespacesHostNetworkSupport": spec.host_network and not spec.host_users,
        "VolumeBindMountOptions": any(
            mount.bind_mount_options for each in containers for mount in each.volume_mounts
        ),
    }
    return tuple(name for name, used in uses.items() if used)
