"""Copies a view's state into a new view. Objects are immutable and stay shared; containers are copied."""

from typing import Any

import numpy as np

from priority_operator.model.store import Store

_CONTAINERS = (dict, list, set, np.ndarray)


def copy_state(source: Any, target: Any) -> None:
    """Fills `target` in place, so that its indexers stay bound to its own tables."""
    for name, value in vars(source).items():
        ours: Any = getattr(target, name)
        if isinstance(value, dict):
            if not isinstance(next(iter(value.values()), None), Store):
                ours.update(_copied(value))
        elif not hasattr(value, "__dict__"):
            setattr(target, name, _copied(value))
        elif not name.startswith("_"):  # a table, and no mere reference to one
            copy_state(value, ours)


def _copied(value: Any) -> Any:
    """The items of one container are all of a kind, so the first tells whether they need copies too."""
    if type(value) is tuple:
        return tuple(map(_copied, value)) if any(isinstance(each, np.ndarray) for each in value) else value
    if not isinstance(value, _CONTAINERS):
        return value
    copy = value.copy()
    if isinstance(copy, dict) and _is_container(next(iter(copy.values()), None)):
        for key, item in copy.items():
            copy[key] = _copied(item)
    return copy


def _is_container(value: Any) -> bool:
    return type(value) is tuple or isinstance(value, _CONTAINERS)
