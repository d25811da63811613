"""State machines. Each concept declares its legal transitions once, as a `Lifecycle` built on `transitions`."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from transitions import Machine

S = TypeVar("S", bound=StrEnum)


class IllegalTransitionError(Exception):
    """An event needs a transition that its lifecycle does not have."""


class Lifecycle(Generic[S]):
    """One machine that all objects of a kind share. Each object stores only its current state.

    The machine is built on first use, so that a command that only names states need not import the library.
    """

    def __init__(
        self, name: str, states: type[S], *, initial: S, transitions: Sequence[tuple[str, S | list[S], S]]
    ) -> None:
        self.name = name
        self.initial = initial
        self._states = states
        self._transitions = transitions

    @cached_property
    def _machine(self) -> "Machine":
        from transitions import Machine

        names = [state.value for state in self._states]
        machine = Machine(model=None, states=names, initial=self.initial.value, auto_transitions=False)
        for trigger, sources, target in self._transitions:
            for source in sources if isinstance(sources, list) else [sources]:
                machine.add_transition(trigger, source.value, target.value)
        return machine

    @cached_property
    def table(self) -> dict[str, dict[S, S]]:
        states = self._states
        return {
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
        from transitions import MachineError

        model = SimpleNamespace(state=state.value)
        try:
            self._machine.events[trigger].trigger(model)
        except MachineError:
            raise self._illegal(state, trigger) from None
        return self._states(model.state)

    def _illegal(self, state: S, trigger: str) -> IllegalTransitionError:
        return IllegalTransitionError(f"the {self.name} is {state}, and so cannot {trigger.replace('_', ' ')}")
