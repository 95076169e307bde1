"""Keeps drafts and copies of the view free of reference cycles.

They hold large arrays, and the garbage collector runs too rarely to be left to free them. Without a cycle
each is freed the moment that its user drops it, so nobody has to close one.
"""

import weakref
from collections.abc import Callable
from types import MethodType


def weakly[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """The bound method, in a form that its own object can store without keeping itself alive."""
    assert isinstance(method, MethodType)
    return MethodType(method.__func__, weakref.proxy(method.__self__))
