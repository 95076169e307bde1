import gc
import weakref

import pytest

from priority_operator.planner.draft import Draft


@pytest.fixture
def drafts_are_freed_at_once(monkeypatch):
    """Fails a test that leaves a draft in a reference cycle, which only the garbage collector frees."""
    drafts, make = weakref.WeakSet(), Draft.__init__

    def watched(self, *arguments, **options):
        drafts.add(self)
        make(self, *arguments, **options)

    monkeypatch.setattr(Draft, "__init__", watched)
    gc.disable()
    yield
    left = len(drafts)
    gc.enable()
    assert not left, f"{left} drafts refer to themselves: give `draft.weak` to what a draft remembers"
