"""What the parts of one running replica share."""

import asyncio
import secrets
import socket

from priority_operator.cluster.api import Api
from priority_operator.cluster.lease import Leadership
from priority_operator.cluster.mirror import Mirror
from priority_operator.controller.admission.guards import EvictionGuards
from priority_operator.controller.clerk import Clerk
from priority_operator.controller.metrics import Metrics
from priority_operator.controller.turns import Turns
from priority_operator.policy.cluster import NAME, Cluster


class Context:
    def __init__(self, api: Api, namespace: str) -> None:
        self.api = api
        self.cluster = Cluster(namespace)
        self.eviction_guards = EvictionGuards(self.cluster)
        self.mirror = Mirror(api, self.cluster, *self.eviction_guards.stores)
        self.leadership = Leadership(api, namespace, NAME, f"{socket.gethostname()}_{secrets.token_hex(4)}")
        self.clerk = Clerk(api)
        self.metrics = Metrics()
        self.turns = Turns()
        self.wake = asyncio.Event()  # of the preemption loop
        self.class_event = asyncio.Event()
