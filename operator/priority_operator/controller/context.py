"""What the parts of one running replica share."""

import asyncio
import secrets
import socket

from priority_operator.client.api import Api
from priority_operator.client.cache import Cache
from priority_operator.client.lease import Leadership
from priority_operator.controller.admission.guards import EvictionGuards
from priority_operator.controller.metrics import Metrics
from priority_operator.controller.time_slices import TimeSlices
from priority_operator.controller.write_queue import WriteQueue
from priority_operator.policy.admission import Admission
from priority_operator.policy.cluster import NAME, Cluster


class Context:
    def __init__(self, api: Api, namespace: str) -> None:
        self.api = api
        self.cluster = Cluster(namespace)
        self.admission = Admission()
        self.eviction_guards = EvictionGuards(self.cluster, self.admission)
        self.cache = Cache(api, self.cluster, *self.admission.stores)
        self.leadership = Leadership(api, namespace, NAME, f"{socket.gethostname()}_{secrets.token_hex(4)}")
        self.write_queue = WriteQueue(api)
        self.metrics = Metrics()
        self.time_slices = TimeSlices()
        self.wake = asyncio.Event()  # of the preemption loop
        self.class_event = asyncio.Event()
