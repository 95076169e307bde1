"""DeviceTaintRules. The scheduler applies them in memory, so ResourceSlices do not show their taints."""

from priority_operator.model.devices.slices import API, DeviceSelector, Slice
from priority_operator.model.placement import Taint
from priority_operator.model.store import Kind
from priority_operator.model.wire import Named, Wire

# Kubernetes 1.37 serves them in v1, 1.36 in v1beta2, and 1.33 to 1.35 in v1alpha3.
TAINT_RULES = Kind(
    API,
    "DeviceTaintRule",
    "devicetaintrules",
    optional=True,
    older=("resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"),
)


class _Selector(Wire, frozen=True):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    # These two were alpha until 1.34, and were then removed.
    device_class_name: str | None = None
    selectors: tuple[DeviceSelector, ...] = ()


class _Spec(Wire, frozen=True):
    taint: Taint
    # The API's docs say that a rule with no selector taints nothing, but the scheduler taints every device.
    device_selector: _Selector = _Selector()


class TaintRule(Named, frozen=True, kw_only=True):
    spec: _Spec

    @property
    def unmodelled(self) -> str:
        selector = self.spec.device_selector
        by_cel = selector.device_class_name or selector.selectors
        return "a DeviceTaintRule that selects by class or by CEL" if by_cel else ""

    def bits_in(self, of: Slice) -> int:
        """The slice's devices that it selects by their driver, pool and name."""
        selector = self.spec.device_selector
        if selector.driver not in (None, of.driver) or selector.pool not in (None, of.pool_name):
            return 0
        return of.all_bits if selector.device is None else of.bits.get(selector.device, 0)
