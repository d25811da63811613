"""Writes the events of a test `World` to a real log, and queries that through the history reader."""

import random
from contextlib import closing

from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.avro.event_codec import decode
from clew.adapters.client.queries import Queries
from clew.adapters.history.caches import Caches
from clew.adapters.history.reader import InProcessReader
from clew.adapters.log.interface import Record
from clew.adapters.log.urls import open_log
from clew.core.events.leadership import ChainMarked
from tests.core.moves import WEIGHTS, Moves
from tests.core.world import ADMIN, World

GROUP = 40


class Asker(Queries):
    def __init__(self, ask):
        self._ask = ask


class Recording:
    """Before each query, it appends the world's new events to the log."""

    def __init__(self, world, folder, url=None):
        self.world, self.url = world, url or f"sqlite:///{folder / 'events.db'}"
        self.log = open_log(self.url, create=True)
        self._folder, self._writer, self._written = folder / "cache", self.log.fence(), 0
        self.reader = None
        self.reopen()

    def write(self):
        values = self.world.log
        for start in range(self._written, len(values), GROUP):
            self._writer.append([Record("", value) for value in values[start : start + GROUP]])
        self._written = len(values)

    def reopen(self):
        """Drop all that is held in memory, as a new process would."""
        if self.reader:
            self.reader.close()
        self.caches = Caches(self._folder, self.log)
        self.reader = InProcessReader(self.log, self.caches)

    def ask(self, request, caller=ADMIN, at=None):
        self.write()
        return self.reader.ask(request, caller, at, self.world.now).value

    def seen_by(self, caller=ADMIN, **at):
        return Asker(lambda request: self.ask(request, caller, AsOf(**at) if at else None))

    def close(self):
        for each in (self.reader, self._writer, self.log):
            each.close()


def random_world(seed, steps=250, after_each=lambda world: None):
    chance = random.Random(seed)
    moves = Moves(world := World(), chance)
    for name in ["add_node"] * 3 + chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=steps):
        moves.make(name)
        after_each(world)
    return world


def entries(world):
    return [decode(value, position) for position, value in enumerate(world.log, 1)]


def mark(world):
    world.engine.record([ChainMarked(world.cluster.id, world.journal.chain.hex())], world.now)


def read_all(url):
    with closing(open_log(url)) as log, closing(log.reader()) as reader:
        return [value for values in iter(reader.read, []) for value in values]


def sentences(story):
    return [line.sentence for line in story.lines]
