"""The random faults of a run. All its randomness comes from here, so that a seed repeats it."""

import random
from collections import Counter

# The highest probability of each fault. A run picks its own, and leaves some kinds out to test the others harder.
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
        self.active, self.log_is_down, self.counts = False, False, Counter()
        self._chances = {kind: self.random.choice([0, most / 4, most]) for kind, most in _CHANCES.items()}

    def happens(self, kind):
        happened = self.active and self.random.random() < self._chances[kind]
        self.counts[kind] += happened
        return happened

    def delay(self, kind):
        """A delay in seconds: short, unless the fault happens."""
        return self.random.uniform(0.5, 12) if self.happens(kind) else self.random.uniform(0.0005, 0.01)
