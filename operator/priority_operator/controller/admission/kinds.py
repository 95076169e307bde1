"""The shipped admission objects that the operator fills in."""

from priority_operator.model.store import Kind
from priority_operator.policy.cluster import NAME

_API = "admissionregistration.k8s.io/v1"
VALIDATING = Kind(_API, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
MUTATING = Kind(_API, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
ADMISSION_POLICIES = Kind(_API, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")

ENFORCE = f"{NAME}-enforce"
WARN = f"{NAME}-warn"
WARN_WORKLOADS = f"{NAME}-warn-workloads"
