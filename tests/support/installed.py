"""The operator as it runs on real kubelets: in the pods of its Deployments."""

from tests.support.kube import until

HOME = "priority-operator"


class Installed:
    def __init__(self, kube):
        self._kube = kube

    def apply(self, manifests):
        """Returns when the rollout is over, the old pods are gone and a new one leads."""
        self._kube.kubectl("apply", "-k", manifests)
        self.settle()

    def settle(self):
        try:
            until(self._rolled_out, timeout=180)
            until(self.leader, timeout=90)
        except AssertionError:
            print(self._kube.kubectl("describe", "pods", f"--namespace={HOME}").stdout, self.logs())
            raise

    def pods(self):
        return {each["metadata"]["name"]: each for each in self._kube.list("Pod", HOME)}

    def leader(self):
        lease = self._kube.get("Lease", HOME, HOME) or {}
        holder = lease.get("spec", {}).get("holderIdentity") or ""
        return next((name for name in self.pods() if holder.startswith(name)), None)

    def restarts(self):
        return {
            name: count
            for name, pod in self.pods().items()
            if (count := sum(each["restartCount"] for each in pod["status"].get("containerStatuses", [])))
        }

    def logs(self, *flags):
        command = ["logs", "--prefix", f"--namespace={HOME}", *flags]
        return "".join(self._kube.kubectl(*command, name, check=False).stdout for name in self.pods())

    def _rolled_out(self):
        assert max(self.restarts().values(), default=0) < 3, "the operator keeps crashing"
        deployments = self._kube.list("Deployment", HOME)
        wanted = [each["spec"]["replicas"] for each in deployments]
        return (
            all(
                each["status"].get("observedGeneration") == each["metadata"]["generation"]
                for each in deployments
            )
            and [each["status"].get("updatedReplicas") for each in deployments] == wanted
            and [each["status"].get("readyReplicas") for each in deployments] == wanted
            and len(self.pods()) == sum(wanted)
        )
