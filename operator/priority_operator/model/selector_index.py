"""Finds the selectors that may match a pod, without trying them all."""

from collections.abc import Hashable, Iterator, Mapping

from priority_operator.model.hashed import HashedLabels
from priority_operator.model.indexes import copies
from priority_operator.model.selectors import Selector

_Label = tuple[str, str | None] | None  # a key and its value; a key with any value; or no label at all
_MOST_VALUES = 8  # a requirement that allows more is filed under its key, since each value takes memory


class SelectorIndex[T: Hashable]:
    """Each entry has a selector, and is filed under the labels that meet one of its requirements."""

    def __init__(self) -> None:
        self._filed: dict[str, dict[_Label, dict[T, None]]] = {}  # by namespace; the inner dicts are sets
        self._labels_of: dict[tuple[str, T], tuple[_Label, ...]] = {}

    def copy_from(self, other: SelectorIndex[T]) -> None:
        self._filed = {namespace: copies(filed) for namespace, filed in other._filed.items()}
        self._labels_of = other._labels_of.copy()

    def add(self, namespace: str, entry: T, selector: Selector) -> None:
        filed = self._filed.setdefault(namespace, {})

        def filed_there(labels: tuple[_Label, ...]) -> int:
            return max(len(filed.get(each, ())) for each in labels)

        # The rarest requirement, since many selectors share one such as `app.kubernetes.io/name=postgres`.
        labels = self._labels_of[namespace, entry] = min(_choices(selector), key=filed_there, default=(None,))
        for label in labels:
            filed.setdefault(label, {})[entry] = None

    def remove(self, namespace: str, entry: T) -> None:
        filed = self._filed[namespace]
        for label in self._labels_of.pop((namespace, entry)):
            del filed[label][entry]
            if not filed[label]:
                del filed[label]
        if not filed:
            del self._filed[namespace]

    def candidates(self, namespace: str, labels: Mapping[str, str]) -> Iterator[T]:
        """Once each: the entries of the namespace whose selector matches these labels, and some others."""
        filed = self._filed.get(namespace)
        if not filed:
            return
        if type(labels) is HashedLabels:  # they are many, and slow to list
            yield from (
                entry
                for label, entries in filed.items()
                for entry in entries
                if self._is_first(namespace, entry, label)
            )
            return
        yield from filed.get(None, ())
        for label in labels.items():
            yield from filed.get(label, ())
            yield from filed.get((label[0], None), ())

    def _is_first(self, namespace: str, entry: T, label: _Label) -> bool:
        return self._labels_of[namespace, entry][0] == label


def _choices(selector: Selector) -> Iterator[tuple[_Label, ...]]:
    """For each requirement that only a pod with some label meets: those labels."""
    for each in selector.requirements:
        if each.operator == "In" and 0 < len(each.values) <= _MOST_VALUES:
            yield tuple((each.key, value) for value in dict.fromkeys(each.values))
        elif each.operator in ("In", "Exists"):
            yield ((each.key, None),)
