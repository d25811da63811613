"""The one source of chance in a run."""

import random
from collections import Counter

# The highest chance of each. A run picks its own, and leaves some kinds out so that others can go deeper.
_CHANCES = {
    "append fails": 0.04,
    "append's outcome unknown": 0.04,
    "slow log": 0.01,
    "request lost": 0.08,
    "reply lost": 0.08,
    "message late": 0.08,
    "message repeated": 0.15,
}


class Faults:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.active, self.log_is_down, self.struck = False, False, Counter()
        self._chances = {kind: self.random.choice([0, most / 4, most]) for kind, most in _CHANCES.items()}

    def strikes(self, kind):
        struck = self.active and self.random.random() < self._chances[kind]
        self.struck[kind] += struck
        return struck

    def delay(self, kind):
        """Seconds: a moment, unless the fault strikes."""
        return self.random.uniform(0.5, 12) if self.strikes(kind) else self.random.uniform(0.0005, 0.01)
