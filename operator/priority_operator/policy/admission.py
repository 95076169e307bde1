"""The cluster's webhook configurations and admission policies, and which shipped ones are not whole."""

from collections.abc import Iterator
from typing import Any

from msgspec import field

from priority_operator.model.store import Kind, Store
from priority_operator.model.view import reader
from priority_operator.model.wire import Meta, Named, Wire
from priority_operator.policy.cluster import NAME
from priority_operator.policy.fields import GROUP

_API = "admissionregistration.k8s.io/v1"
VALIDATING = Kind(_API, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
MUTATING = Kind(_API, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
ADMISSION_POLICIES = Kind(_API, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
BINDINGS = Kind(_API, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")

ENFORCE = f"{NAME}-enforce"
WARN = f"{NAME}-warn"
WARN_WORKLOADS = f"{NAME}-warn-workloads"
LIMITS = f"{NAME}-limits"
PLACE_HOLDERS = f"{NAME}-place-holders"
CLASS_WEBHOOK = f"global-default.{GROUP}"
POD_WEBHOOK = f"default-class.{GROUP}"
CLAIM_WEBHOOK = f"device-holds.{GROUP}"
_ACTIONS = {ENFORCE: "Deny", WARN: "Warn", WARN_WORKLOADS: "Warn", LIMITS: "Deny", PLACE_HOLDERS: "Deny"}


class _Annotations(Wire, frozen=True):
    inject_ca_from: str = field(name="cert-manager.io/inject-ca-from", default="")


class _Meta(Meta, frozen=True):
    resource_version: str = ""
    annotations: _Annotations = _Annotations()


class _Rule(Wire, frozen=True):
    resources: tuple[str, ...] = ()


class _Service(Wire, frozen=True):
    namespace: str = ""
    path: str = "/"


class _ClientConfig(Wire, frozen=True):
    ca_bundle: str = ""
    service: _Service = _Service()


class MatchCondition(Wire, frozen=True):
    name: str
    expression: str


class Webhook(Wire, frozen=True):
    name: str = ""
    client_config: _ClientConfig = _ClientConfig()
    rules: tuple[_Rule, ...] = ()
    match_conditions: tuple[MatchCondition, ...] = ()


class Validation(Wire, frozen=True, omit_defaults=True):
    expression: str
    message: str = ""
    message_expression: str = ""
    reason: str = ""


class _Constraints(Wire, frozen=True):
    resource_rules: tuple[_Rule, ...] = ()


class _Spec(Wire, frozen=True):
    match_constraints: _Constraints = _Constraints()
    validations: tuple[Validation, ...] = ()
    policy_name: str = ""
    validation_actions: tuple[str, ...] = ()


class AdmissionObject(Named, frozen=True):
    """Any of the four kinds: each leaves the others' fields empty."""

    metadata: _Meta = _Meta()
    webhooks: tuple[Webhook, ...] = ()
    spec: _Spec = _Spec()


class Admission:
    def __init__(self) -> None:
        self.stores: list[Store[Any]] = []
        self.validating = self._store(VALIDATING)
        self.mutating = self._store(MUTATING)
        self.policies = self._store(ADMISSION_POLICIES)
        self.bindings = self._store(BINDINGS)
        self.webhook_stores = {
            CLASS_WEBHOOK: self.validating,
            CLAIM_WEBHOOK: self.validating,
            POD_WEBHOOK: self.mutating,
        }

    def _store(self, kind: Kind) -> Store[AdmissionObject]:
        self.stores.append(store := Store(kind, reader(AdmissionObject)))
        return store

    def webhook(self, name: str) -> Webhook | None:
        configuration = self.webhook_stores[name].get(NAME, AdmissionObject())
        return next((each for each in configuration.webhooks if each.name == name), None)

    def validations(self, name: str) -> tuple[Validation, ...]:
        return self.policies.get(name, AdmissionObject()).spec.validations

    @property
    def installed(self) -> bool:
        return any(name in store for store in self.stores for name in (NAME, *_ACTIONS))

    def missing_parts(self) -> dict[str, str]:
        """What keeps each shipped admission policy or webhook from working, by its name."""
        return dict(self._missing_parts())

    def _missing_parts(self) -> Iterator[tuple[str, str]]:
        for name, action in _ACTIONS.items():
            binding = self.bindings.get(name)
            if name not in self.policies:
                yield name, f"{ADMISSION_POLICIES.name} {name} is missing"
            elif not binding:
                yield name, f"{BINDINGS.name} {name} is missing"
            elif binding.spec.policy_name != name or action not in binding.spec.validation_actions:
                yield name, f"{BINDINGS.name} {name} does not bind its policy with the action {action}"
        for name, store in self.webhook_stores.items():
            if NAME not in store:
                yield name, f"{store.kind.name} {NAME} is missing"
            elif not (webhook := self.webhook(name)):
                yield name, f"{store.kind.name} {NAME} lacks the webhook {name}"
            elif not webhook.client_config.ca_bundle:
                yield name, f"{store.kind.name} {NAME} has no CA bundle"
