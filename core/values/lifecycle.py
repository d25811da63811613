"""State machines. Each concept declares its legal transitions once, as a `Lifecycle` built on `transitions`."""

from collections.abc import Sequence
from enum import StrEnum
from types import SimpleNamespace
from typing import Generic, TypeVar

from transitions import Machine, MachineError

S = TypeVar("S", bound=StrEnum)


class IllegalTransitionError(Exception):
    """An event needs a transition that its lifecycle does not have."""


class Lifecycle(Generic[S]):
    """One machine that all objects of a kind share. Each object stores only its current state."""

    def __init__(
        self, name: str, states: type[S], *, initial: S, transitions: Sequence[tuple[str, S | list[S], S]]
    ) -> None:
        self.name = name
        self.initial = initial
        self._states = states
        self._machine = Machine(
            model=None,
            states=[state.value for state in states],
            initial=initial.value,
            auto_transitions=False,
        )
        for trigger, sources, target in transitions:
            for source in sources if isinstance(sources, list) else [sources]:
                self._machine.add_transition(trigger, source.value, target.value)
        self.table: dict[str, dict[S, S]] = {
            trigger: {states(t.source): states(t.dest or t.source) for t in self._machine.get_transitions(trigger)}
            for trigger in self._machine.events
        }

    def step(self, state: S, trigger: str) -> S:
        """Look up the next state in a table derived from the machine. Hundreds of times quicker than `fire`."""
        try:
            return self.table[trigger][state]
        except KeyError:
            raise self._illegal(state, trigger) from None

    def fire(self, state: S, trigger: str) -> S:
        """Find the next state by firing the machine's own trigger, as `clew verify` does."""
        model = SimpleNamespace(state=state.value)
        try:
            self._machine.events[trigger].trigger(model)
        except MachineError:
            raise self._illegal(state, trigger) from None
        return self._states(model.state)

    def _illegal(self, state: S, trigger: str) -> IllegalTransitionError:
        return IllegalTransitionError(f"the {self.name} is {state}, and so cannot {trigger.replace('_', ' ')}")
