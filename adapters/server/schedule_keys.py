"""Encrypts schedules' environments and files again once a key has been added.

An application ends, and then needs its key no more. A schedule does not end, so without this no key could be removed.
"""

import asyncio
import logging
from contextlib import closing
from functools import partial

from clew.adapters.home import Home
from clew.adapters.server.keys import KeyFileError
from clew.adapters.server.leader import Leader
from clew.adapters.server.server import Server
from clew.core.errors import ClewError, DamagedLogError
from clew.core.schedules.events import ScheduleReencrypted
from clew.core.schedules.state import Schedule
from clew.core.values.file_digests import size_in_store

log = logging.getLogger(__name__)

_CHECK_EVERY = 2.0


class ScheduleReencryption:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._unreadable: set[int] = set()
        """The positions of the definitions that this server's keys cannot decrypt."""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_EVERY)
            if (leader := self._server.leader) and len(self._server.keys.ids) > 1:
                try:
                    for schedule in list(filter(self._may_use_older_key, leader.cluster.schedules.values())):
                        await self._reencrypt(leader, schedule)
                except (ClewError, OSError) as error:
                    log.warning("Some schedules still need an older key. %s", error)
                    await leader.ends_within(60)

    def _may_use_older_key(self, schedule: Schedule) -> bool:
        """Even a new schedule may, since a file that was already stored is not encrypted again when it is shipped."""
        is_done = schedule.key_id == self._server.keys.current or schedule.defined in self._unreadable
        return not is_done and bool(schedule.sealed_env or schedule.spec.launch.files)

    async def _reencrypt(self, leader: Leader, schedule: Schedule) -> None:
        keys, defined, sealed = self._server.keys, schedule.defined, schedule.sealed_env
        try:
            sealed = sealed and keys.seal(keys.unseal(sealed, schedule.id), schedule.id)
            for file in schedule.spec.launch.files:
                # `LargeFiles` looks after the files in the store.
                if size_in_store(file.digest) is None:
                    await self._server.runtime.run_blocking(partial(self._reencrypt_file, file.digest))
        except (KeyFileError, DamagedLogError) as error:
            log.warning("The schedule %s cannot be decrypted. %s", schedule.id, error)
            self._unreadable.add(defined)
            return
        if leader.cluster.schedules.get(schedule.id) is schedule and schedule.defined == defined:
            leader.record([ScheduleReencrypted(schedule.id, keys.current, sealed)])
            await leader.wait_until_durable()

    def _reencrypt_file(self, digest: str) -> None:
        keys, blobs = self._server.keys, self._server.log.blobs
        if blob := blobs.open(digest, Home(self._server.settings.home).path):
            with closing(blob):
                if not keys.uses_newest(blob):
                    blobs.put(digest, keys.seal_in_pieces(keys.unseal_in_pieces(blob, digest), digest), blob.size)
