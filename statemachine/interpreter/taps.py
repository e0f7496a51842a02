"""A copy of a state whose expressions keep what they take and give, so that a trial can show it.

The interpreter evaluates the copy as it would the state. An absent expression becomes one that
passes its data through, which is what its absence means.
"""

from dataclasses import replace
from typing import Any

from statemachine.definition.model import Map, Pass, Retryable, State, Task
from statemachine.expressions import Expression, Read, Scope
from statemachine.interpreter.decision import wrong_value
from statemachine.jsontext import Json


class Tap:
    def __init__(self, expression: Expression | None) -> None:
        self._expression = expression
        self.reads: frozenset[Read] = frozenset() if expression is None else expression.reads
        self.cost = 0 if expression is None else expression.cost
        self.taken: list[Json] = []
        self.given: list[Json] = []

    def evaluate(self, data: Json, scope: Scope) -> Json:
        self.taken.append(data)
        value = data if self._expression is None else self._expression.evaluate(data, scope)
        self._check(value)
        self.given.append(value)
        return value

    def _check(self, value: Json) -> None:
        """Raises `StateFailure`."""


class _InlineItems(Tap):
    """AWS's TestState gives an inline Map only an array, though an execution takes an object."""

    def __init__(self, state: Map) -> None:
        super().__init__(state.items)
        self._state = state

    def _check(self, value: Json) -> None:
        if not isinstance(value, list) and not self._state.jsonata:
            raise wrong_value(self._state, "ItemsPath", value, "an array in an inline Map")


def tapped(state: State) -> tuple[State, dict[str, Tap]]:
    """The copy, and its taps by the name of their field in the model."""
    taps = {"input_path": Tap(state.input_path)}
    if isinstance(state, Task):
        taps["arguments"] = Tap(state.arguments)
    elif isinstance(state, Pass):
        taps["result"] = Tap(state.result)
    elif isinstance(state, Map):
        taps["items"] = Tap(state.items) if state.distributed else _InlineItems(state)
        for name in ("item_selector", "tolerated_count", "tolerated_percentage"):
            if (expression := getattr(state, name)) is not None:
                taps[name] = Tap(expression)
    changes: dict[str, Any] = dict(taps)
    if isinstance(state, Pass | Retryable):
        selector = taps["result_selector"] = Tap(state.exit.result_selector)
        output = taps["output"] = Tap(state.exit.output)
        changes["exit"] = state.exit._replace(result_selector=selector, output=output)
    return replace(state, **changes), taps
