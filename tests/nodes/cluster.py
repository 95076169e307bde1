"""The sandbox's control plane with real kubelets and containerd, on a network that leads nowhere else.

Each node has its own user, mount, network, PID, UTS and IPC namespaces. Its root is an unprivileged user of
the host, so that a kubelet cannot change the host's sysctls or cgroups, however it tries.
"""

import ctypes
import json
import os
import shutil
import subprocess
from pathlib import Path

from priority_operator.sandbox.control_plane import Options, Sandbox
from tests.nodes.images import PAUSE

NODES = ("node-1", "node-2", "node-3")
# The `kubernetes` Service's own address, so that pods need no kube-proxy to reach the API server.
API_SERVER, SERVICES = "10.96.0.1", "10.96.0.0/24"
_FIRST_ID, _IDS = 2_000_000, 65_536
_CLONE_NEWNET = 0x40000000

_CONTAINERD = f"""
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "/run/cni-plugins", conf_dir = "/run/node"}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "volumePluginDir": "/var/lib/volume-plugins",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failCgroupV1": False,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "resolvConf": "",
    # The host's memory and disk are not the node's to manage, and an image once removed is lost.
    "evictionHard": {"memory.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "nodeStatusUpdateFrequency": "2s",
}


class RealCluster(Sandbox):
    def __init__(self, runtime, images):
        super().__init__(Options(controllers="*"))
        self._runtime, self._images = runtime, images
        self.port, self.server = 443, f"https://{API_SERVER}"

    def start(self):
        """Moves this thread, and all that it starts from now on, to a network of its own."""
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        _ip("link set lo up", f"address add {API_SERVER}/32 dev lo")
        super().start()
        for name in NODES:
            self.processes.wait_until(name, lambda name=name: self._takes_pods(name), timeout=300)

    def flags_for_nodes(self):
        return [
            *(f"--advertise-address={API_SERVER}", f"--service-cluster-ip-range={SERVICES}"),
            "--enable-aggregator-routing",  # calls a webhook's pods, not its Service
            "--kubelet-preferred-address-types=InternalIP",
        ]

    def start_kubelets(self):
        shutil.copy(self.programs / "kubelet", self._runtime / "usr/bin")
        (self._runtime / "stores").mkdir()
        os.chown(self._runtime / "stores", _FIRST_ID, _FIRST_ID)
        for number, name in enumerate(NODES, 1):
            self._start_node(name, number)

    def _start_node(self, name, number):
        address, pods = f"10.200.0.{number}", f"10.244.{number}.0/24"
        folder = self._configure(name, pods)
        holder = self.processes.start(f"{name}-namespaces", "unshare", "--user", "--net", "sleep", "inf")
        proc = Path(f"/proc/{holder.pid}")
        self.processes.wait_until(f"{name}-namespaces", lambda: (proc / "comm").read_text() == "sleep\n")
        for ids in ("uid_map", "gid_map"):
            (proc / ids).write_text(f"0 {_FIRST_ID} {_IDS}")
        _ip(
            f"link add {name} up type veth peer name eth0 netns {holder.pid}",
            f"address add {API_SERVER} peer {address} dev {name}",
            f"route add {pods} via {address}",
        )
        self.processes.start(
            name,
            *("nsenter", f"--target={holder.pid}", "--user", "--net", "env", "--ignore-environment"),
            f"PATH={self._runtime}/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            *("unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--wd=/"),
            *("bash", folder / "node.sh", name, address, API_SERVER, self._runtime, self._images),
        )

    def _configure(self, name, pods):
        folder = self._runtime / name
        folder.mkdir()
        addresses = {"type": "host-local", "subnet": pods, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
        (folder / "pods.conflist").write_text(json.dumps(network))
        (folder / "containerd.toml").write_text(_CONTAINERD)
        gates = {"KubeletInUserNamespace": True}
        if self.options.version < "1.35":  # from then on it cannot be turned off
            gates["InPlacePodVerticalScaling"] = False  # its code can crash a kubelet that has no cgroups
        (folder / "kubelet.yaml").write_text(json.dumps(_KUBELET | {"featureGates": gates}))
        (folder / "kubeconfig").write_text(self.kubectl("config", "view", "--flatten"))
        shutil.copy(Path(__file__).with_name("node.sh"), folder)
        return folder

    def _takes_pods(self, name):
        node = json.loads(self.kubectl("get", "node", name, "--ignore-not-found", "--output=json") or "{}")
        return node and not node["spec"].get("taints")

    def ended(self):
        return [name for name, process in self.processes.running.items() if process.poll() is not None]

    def last_words(self):
        """The end of each log, since the logs go with the namespaces."""
        tails = {
            name: self.processes.log(name)
            .read_text(errors="replace")
            .splitlines()[-(80 if name in self.ended() else 10) :]
            for name in ("apiserver", "controller-manager", "scheduler", *NODES)
            if name in self.processes.running
        }
        return "\n".join(f"{name}: {line[:400]}" for name, tail in tails.items() for line in tail)


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
