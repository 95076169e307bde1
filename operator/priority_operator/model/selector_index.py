"""Finds the selectors that may match a pod, without trying them all."""

from collections.abc import Hashable, Iterator, Mapping

from priority_operator.model.hashed import HashedLabels
from priority_operator.model.indexes import copies
from priority_operator.model.selectors import Selector

_Label = tuple[str, str | None] | None  # a key and its value; a key with any value; or no label at all


class SelectorIndex[T: Hashable]:
    """Each entry has a selector, and is filed under one of the labels that the selector requires."""

    def __init__(self) -> None:
        self._filed: dict[str, dict[_Label, dict[T, None]]] = {}  # by namespace; the inner dicts are sets
        self._label_of: dict[tuple[str, T], _Label] = {}

    def copy_from(self, other: SelectorIndex[T]) -> None:
        self._filed = {namespace: copies(filed) for namespace, filed in other._filed.items()}
        self._label_of = other._label_of.copy()

    def add(self, namespace: str, entry: T, selector: Selector) -> None:
        filed = self._filed.setdefault(namespace, {})
        # The least used label, since many selectors share one such as `app.kubernetes.io/name`.
        label = min(_required(selector), key=lambda each: len(filed.get(each, ())), default=None)
        self._label_of[namespace, entry] = label
        filed.setdefault(label, {})[entry] = None

    def remove(self, namespace: str, entry: T) -> None:
        label, filed = self._label_of.pop((namespace, entry)), self._filed[namespace]
        del filed[label][entry]
        if not filed[label]:
            del filed[label]
        if not filed:
            del self._filed[namespace]

    def candidates(self, namespace: str, labels: Mapping[str, str]) -> Iterator[T]:
        """Every entry of the namespace whose selector matches these labels, and some others."""
        filed = self._filed.get(namespace)
        if not filed:
            return
        if type(labels) is HashedLabels:  # they are many, and slow to list
            for entries in filed.values():
                yield from entries
            return
        yield from filed.get(None, ())
        for label in labels.items():
            yield from filed.get(label, ())
            yield from filed.get((label[0], None), ())


def _required(selector: Selector) -> Iterator[_Label]:
    yield from selector.match_labels.items()
    for each in selector.match_expressions:
        if each.operator in ("In", "Exists"):
            yield each.key, each.values[0] if len(each.values) == 1 else None
