"""One namespace's objects, each valid for the API server and each made to stop or slow the operator.

A case that needs room of its own brings its nodes, which only the tenant's pods select and tolerate.
The builders return manifests in the order in which to create them, and touch no cluster.
"""

from dataclasses import dataclass

from priority_operator.sandbox import devices, objects

POOL = "example.com/noisy-pool"
DAY = 24 * 3600


@dataclass(frozen=True)
class NoisyTenant:
    namespace: str = "noisy"
    low: str = "p1"  # the PriorityClass of its victims
    urgent: str = "m5"  # the managed PriorityClass of its Pending pods
    scale: float = 1  # multiplies the number of objects, never their size

    def count(self, at_scale_one):
        return max(1, round(at_scale_one * self.scale))

    def node(self, pool, index=0, cpu=4, **options):
        value = f"{self.namespace}-{pool}"
        taints = [{"key": POOL, "value": value, "effect": "NoSchedule"}]
        return objects.node(f"{value}-{index}", cpu, {POOL: value}, taints=taints, **options)

    def pod(self, name, class_name, pool, cpu=1, on="", **options):
        options = {
            "nodeSelector": {POOL: f"{self.namespace}-{pool}"},
            "tolerations": [{"key": POOL, "operator": "Exists"}],
        } | options
        return objects.pod(name, class_name, cpu, on, namespace=self.namespace, **options)

    def full_node(self, pool, index, victims, **options):
        """A node, its `victims` low pods of one CPU each, and an urgent pod that needs all their room."""
        node = self.node(pool, index, cpu=victims)
        name = node["metadata"]["name"]
        low = [self.pod(f"{pool}-{index}-{n}", self.low, pool, on=name, **options) for n in range(victims)]
        return [node, *low, self.pod(f"{pool}-{index}-urgent", self.urgent, pool, cpu=victims)]

    def device_nodes(self, nodes=100, each=8):
        """The devices that the two cases with claims run over. Create the DeviceClass only once."""
        made = [self.node("devices", index) for index in range(nodes)]
        slices = [devices.resource_slice(node["metadata"]["name"], each) for node in made]
        return [devices.device_class(), *made, *slices]

    def growing_selectors(self):
        """Claims whose short selector builds a list of 67 million items, with a Pending pod for each."""
        return [
            manifest
            for index in range(self.count(1))
            for manifest in self._claiming(f"growing-{index}", devices.asking(1, growing_selector(index)))
        ]

    def many_selectors(self, requests=32, selectors=32):
        """Claims of 32 requests with 32 selectors each, all different, and each true of every device."""
        uuid = f"device.attributes['{devices.DRIVER}'].uuid"

        def request(claim, number):
            return devices.asking(1, *(f"{uuid} != 'no-{claim}-{number}-{n}'" for n in range(selectors)))

        return [
            manifest
            for index in range(self.count(1))
            for manifest in self._claiming(
                f"selectors-{index}", *(request(index, n) for n in range(requests))
            )
        ]

    def _claiming(self, name, *requests):
        claim = devices.claim(name, devices.claim_spec(*requests), self.namespace)
        # No node has this much CPU, so the pod stays Pending whatever the selectors choose.
        return [claim, self.pod(name, self.urgent, "devices", cpu=5, **devices.sharing(name))]

    def labelled_pods(self, labels=5000, length=63):
        """260 gated pods with labels that no two share. A generator: each is about 650 kB of JSON."""
        gates = [{"name": "example.com/never"}]
        for index in range(self.count(260)):
            own = {f"l{index}-{n}".ljust(length, "k"): f"v{n}".ljust(length, "v") for n in range(labels)}
            yield self.pod(f"labelled-{index}", self.urgent, "none", labels=own, schedulingGates=gates)

    def long_group_names(self, length=250_000):
        """Eight victims in one Volcano group, whose name would not fit in a record eight times."""
        return [
            manifest
            for index in range(self.count(1))
            for manifest in self.full_node(
                "named", index, 8, annotations={"scheduling.k8s.io/group-name": f"{index}".ljust(length, "g")}
            )
        ]

    def events_webhook(self, url):
        """Fails closed on this namespace's Events. `url` is a loopback port that the caller owns."""
        hook = {
            "name": "events.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": 10,
            "clientConfig": {"url": url},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
            "rules": [
                {
                    "apiGroups": ["", "events.k8s.io"],
                    "apiVersions": ["v1"],
                    "resources": ["events"],
                    "operations": ["CREATE", "UPDATE"],
                }
            ],
        }
        return {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": f"{self.namespace}-events"},
            "webhooks": [hook],
        }

    def hopeless_gangs(self, size=2500, nodes=20):
        """Gangs that would not fit if every victim went. Replace a member with `gang_member`."""
        made = [each for index in range(nodes) for each in self.full_node("gang", index, 4)[:-1]]
        members = (self.gang_member(n, gang, size) for gang in range(self.count(1)) for n in range(size))
        return [*made, *members]

    def gang_member(self, number, gang=0, size=2500):
        marks = {
            "labels": {"priorityoperator.dev/group": f"hopeless-{gang}"},
            "annotations": {"priorityoperator.dev/group-size": str(size)},
        }
        return self.pod(f"member-{gang}-{number}", self.urgent, "gang", **marks)

    def slow_victims(self, victims=60):
        """An urgent pod that evicts 60 of the tenant's own pods, each of which takes its day of grace."""
        slow = {"terminationGracePeriodSeconds": DAY, "annotations": {objects.STOP_SECONDS: str(DAY)}}
        return [
            each for index in range(self.count(1)) for each in self.full_node("slow", index, victims, **slow)
        ]

    def resource_namer(self, index, resources=4000, on=""):
        """A pod that names extended resources which no other does. Create it, then delete it."""
        requests = {f"example.com/r{index}-{n}": "1" for n in range(resources)}
        return self.pod(f"namer-{index}", self.urgent, "none", cpu=0, on=on, requests=requests)

    def jobs_without_rules(self):
        """The API server stores their `podFailurePolicy.rules` as null."""
        pods = [self.pod(f"no-rules-{index}", self.low, "none") for index in range(self.count(1))]
        return [objects.job(each, podFailurePolicy={"rules": []}) for each in pods]


def growing_selector(variant=0):
    """Joins a list to itself 16 times at each of six levels. The API server's cost estimate allows it."""
    names = "abcdefg"
    expression = f"size({names[-1]}) > {variant}"
    for inner, outer in zip(names[:0:-1], names[-2::-1], strict=True):
        expression = f"cel.bind({inner}, {'+'.join([outer] * 16)}, {expression})"
    return f"cel.bind(a, [1,2,3,4], {expression})"
