"""The evaluator for a program that can wait for each answer, such as the plugin."""

from collections import defaultdict

from priority_operator.model.devices.selection import Selected, Selection, Selections
from priority_operator.selector_process import limits
from priority_operator.selector_process.child import Child

# Of CPU, for all the selectors of one namespace, so that hundreds of costly ones cannot hold up a command.
NAMESPACE_SECONDS = 2 * limits.PASS_SECONDS

_child = Child()  # one serves all the views of a program


class BlockingEvaluator:
    def __init__(self) -> None:
        self._spent = defaultdict[str, float](float)

    def request(self, selections: Selections, selection: Selection, namespace: str) -> None:
        spans, newest = selections.spans(), selections.newest
        while not selection.covers(newest) and self._spent[namespace] < NAMESPACE_SECONDS:
            try:
                self._spent[namespace] += _child.take_turn(selection, spans, newest)
            except OSError as error:
                self._spent[namespace] = NAMESPACE_SECONDS  # it may have been a wait of seconds
                selection.selected = Selected(
                    error=f"the process for selectors failed: {error}", unusable=True
                )
