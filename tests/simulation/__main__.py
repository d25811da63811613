"""`python -m tests.simulation --seeds 10000`, or `--seed N` to repeat a failure and see its log."""

import argparse
import sys
import traceback
from collections import Counter

from clew.adapters.avro.event_codec import decode
from tests.simulation import log
from tests.simulation.world import SimulationError, simulate


def show_appends():
    commit = log.FaultyLog.commit

    def showing(self, values):
        for position, value in enumerate(values, len(self.values) + 1):
            entry = decode(value, position)
            print(position, f"{entry.time % 10**7 / 1000:.3f}", entry.epoch, entry.event)
        commit(self, values)

    log.FaultyLog.commit = showing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    if options.seed is not None:
        show_appends()
    seeds = range(options.first, options.first + options.seeds) if options.seed is None else [options.seed]
    totals, failed = Counter(), []
    for seed in seeds:
        try:
            world = simulate(seed)
        except SimulationError as error:
            failed.append(seed)
            print(error if options.seed is None else traceback.format_exc(), flush=True)
        else:
            totals += world.faults.counts + Counter(events=len(world.log.values), terms=world.log.truth.cluster.epoch)
    print(f"{len(seeds):,} seeds, {len(failed):,} failed.", dict(totals))
    return bool(failed)


sys.exit(main())
