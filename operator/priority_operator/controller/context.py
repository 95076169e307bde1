"""What the parts of one running replica share."""

import secrets
import socket

from priority_operator.client.api import Api
from priority_operator.client.cache import Cache
from priority_operator.client.lease import Leadership
from priority_operator.controller.admission.guards import EvictionGuards
from priority_operator.controller.notices import Notices
from priority_operator.controller.reporting.metrics import Metrics
from priority_operator.controller.reporting.write_queue import WriteQueue
from priority_operator.controller.selectors import BackgroundEvaluator
from priority_operator.controller.time_slices import TimeSlices
from priority_operator.policy.admission import Admission
from priority_operator.policy.cluster import NAME, SCHEDULER_NAMES_ANNOTATION, Cluster


class Context:
    def __init__(self, api: Api, namespace: str, scheduler_names: tuple[str, ...]) -> None:
        self.api = api
        self.cluster = Cluster(namespace, scheduler_names)
        self.selectors = BackgroundEvaluator(self.cluster)
        self.admission = Admission()
        self.eviction_guards = EvictionGuards(self.cluster, self.admission)
        self.cache = Cache(api, self.cluster, *self.admission.stores)
        self.leadership = Leadership(api, namespace, NAME, f"{socket.gethostname()}_{secrets.token_hex(4)}")
        self.write_queue = WriteQueue(api)
        self.metrics = Metrics()
        self.time_slices = TimeSlices()
        self.notices = Notices(self.cluster, self.cache)
        self.leadership.annotations[SCHEDULER_NAMES_ANNOTATION] = ",".join(scheduler_names)
