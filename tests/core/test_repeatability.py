"""The same story gives the same log, and wakes watchers in the same order, in any process."""

import hashlib
import os
import random
import subprocess
import sys
from pathlib import Path

from tests.core.moves import WEIGHTS, Moves
from tests.core.world import World


def fingerprint(seed):
    chance = random.Random(seed)
    moves = Moves(world := World(), chance)
    for name in ["add_node"] * 3 + chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=200):
        moves.make(name)
    return hashlib.sha256(world.journal.chain + repr(list(world.cluster.changed_subjects)).encode()).hexdigest()


def test_the_hashes_of_strings_and_the_addresses_of_objects_decide_nothing():
    def fingerprints(hash_seed):
        env, root = os.environ | {"PYTHONHASHSEED": hash_seed}, Path(__file__).parents[2]
        return subprocess.check_output([sys.executable, "-m", __name__], env=env, cwd=root, text=True).split()

    first = fingerprints("1")

    assert len(set(first)) == 3
    assert fingerprints("2") == first


if __name__ == "__main__":
    print(*map(fingerprint, range(3)))
