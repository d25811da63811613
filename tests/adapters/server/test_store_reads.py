"""A store that hangs takes only a few of the server's threads, and holds up no reader for long."""

import asyncio
import threading
from types import SimpleNamespace

from clew import Results, ResultsState, ResultsUnavailableError
from clew.adapters.server.handlers import store_reads
from clew.adapters.server.runtime import ServerRuntime
from clew.adapters.store.folder import FolderStore
from clew.adapters.store.interface import StoreError
from clew.core.nodes.protocol import Stream


def test_readers_of_a_store_that_hangs_are_refused_and_leave_threads_for_commits(tmp_path, monkeypatch):
    monkeypatch.setattr(store_reads, "ANSWER_SECONDS", 0.05)
    runtime, released = ServerRuntime(), threading.Event()

    class HungStore(FolderStore):
        def size(self, key):
            released.wait()
            raise StoreError("It is back, and broken.")

    async def scenario():
        reads = store_reads.StoreReads(SimpleNamespace(store=HungStore(tmp_path), runtime=runtime))
        finds = [reads.find(Results(ResultsState.SAVED, key="k"), Stream.STDOUT, "") for _ in range(100)]
        refusals = await asyncio.gather(*finds, return_exceptions=True)

        assert {type(each) for each in refusals} == {ResultsUnavailableError}
        assert await asyncio.wait_for(runtime.run_blocking(lambda: "committed"), 60) == "committed"

    try:
        asyncio.run(scenario())
    finally:
        released.set()
        runtime.close()
