import asyncio
import os
import zlib
from contextlib import AsyncExitStack

import pytest

from clew import ConflictError, InvalidRequestError, Submission
from clew.adapters.api_contract.requests import Submit
from clew.adapters.log.blob_file import PIECE_BYTES
from clew.adapters.server.handlers import downloads
from clew.adapters.server.handlers.file_ledger import KEEP_AFTER_TAKEOVER, KEEP_AFTER_USE, KEEP_UNUSED, MIN_CHARGE_BYTES
from clew.adapters.server.handlers.files import OpenFile, ReceiveFile
from clew.adapters.server.handlers.upload_spool import UploadSpool
from clew.adapters.server.keys import KeyFileError, Keys
from clew.core.access.caller import Caller, Role
from clew.core.applications.commands import KillApplication
from clew.core.errors import OverloadedError
from clew.core.nodes.protocol import ShippedFile
from tests.adapters.log.blobs import get, names, put
from tests.adapters.server.in_process import ANN, serve
from tests.small_disks import small_disk

BOB = Caller("bob")
MIB = 2**20


def shipping(digest, request_id=None):
    return Submit(Submission(command=["true"]).spec((ShippedFile("data", digest),)), request_id=request_id)


async def upload(parts, data, caller=ANN):
    async def pieces():
        for start in range(0, len(data), 100_000):
            yield data[start : start + 100_000]

    return await parts.service.call(ReceiveFile(pieces(), len(data)), caller)


async def download(parts, digest, caller=ANN):
    async with await parts.service.call(OpenFile(digest), caller) as (size, pieces):
        data = b"".join([piece async for piece in pieces])
    assert len(data) == size
    return data


def test_a_file_is_sealed_and_kept_while_live_work_needs_it_and_a_retry_outlives_it(tmp_path):
    async def scenario(parts, runtime):
        call, log = parts.service.call, parts.server.log
        used, unused = await upload(parts, b"needed"), await upload(parts, b"forgotten")
        app = await call(shipping(used, "once"), ANN)
        await parts.files.sweep()
        assert names(log) == {used, unused}
        assert b"needed" not in get(log, used)

        runtime.ahead = KEEP_UNUSED
        await parts.files.sweep()
        assert (names(log), await download(parts, used)) == ({used}, b"needed")
        with pytest.raises(InvalidRequestError, match="has stored no file"):
            await call(shipping(unused), ANN)

        await call(KillApplication(app), ANN)
        await parts.files.sweep()
        runtime.ahead += KEEP_AFTER_USE - KEEP_UNUSED
        await parts.files.sweep()
        assert names(log) == {used}

        runtime.ahead += KEEP_UNUSED
        await parts.files.sweep()
        assert (names(log), await call(shipping(used, "once"), ANN)) == (set(), app)

    serve(tmp_path, scenario, home=tmp_path)


def test_a_file_of_any_size_comes_back_as_it_was(tmp_path):
    async def scenario(parts, runtime):
        for size in (0, 1, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 3 * PIECE_BYTES):
            data = os.urandom(size)
            assert await download(parts, await upload(parts, data)) == data

    serve(tmp_path, scenario, home=tmp_path)


def test_an_upload_waits_on_the_disk_encrypted(tmp_path):
    spool = UploadSpool(tmp_path)
    spool.write(b"secret" * 100)

    assert b"secret" not in os.pread(spool._file.fileno(), 600, 0)
    assert (b"".join(spool.pieces()), os.listdir(tmp_path)) == (b"secret" * 100, [])
    spool.close()


@pytest.mark.parametrize("alter", [lambda sealed: sealed[:50] + b"?" * 8 + sealed[58:], lambda sealed: sealed[:30]])
def test_an_altered_file_is_refused_before_any_of_it_is_sent(tmp_path, alter):
    async def scenario(parts, runtime):
        digest = await upload(parts, bytes(MIB))
        altered = alter(get(parts.server.log, digest))
        (tmp_path / f"events.db.files/{digest}.blob").write_bytes(zlib.crc32(altered).to_bytes(4) + altered)

        with pytest.raises(KeyFileError, match="has been altered"):
            await (await parts.service.call(OpenFile(digest), ANN)).__aenter__()

    serve(tmp_path, scenario, home=tmp_path)


@pytest.mark.parametrize("spoil", [Keys([b"k" * 32]).seal, None], ids=["removed key", "damaged"])
def test_sending_a_file_again_replaces_a_stored_one_that_cannot_be_read(tmp_path, spoil):
    async def store(parts, runtime):
        digest = await upload(parts, b"data")
        if spoil:
            put(parts.server.log, digest, spoil(b"data", digest))
        else:
            (tmp_path / f"events.db.files/{digest}.blob").write_bytes(bytes(50))

    async def send_again(parts, runtime):
        assert await download(parts, await upload(parts, b"data")) == b"data"

    for scenario in store, send_again:
        serve(tmp_path, scenario, home=tmp_path)


def test_one_users_stalled_downloads_hold_up_only_their_own(tmp_path):
    async def scenario(parts, runtime):
        anns, bobs = await upload(parts, b"ann's"), await upload(parts, b"bob's", BOB)
        async with AsyncExitStack() as stalled:
            for _ in range(downloads.MAX_DOWNLOADS_PER_CALLER):
                await stalled.enter_async_context(await parts.service.call(OpenFile(anns), ANN))
            waiting = [asyncio.create_task(download(parts, anns)) for _ in range(downloads.MAX_DOWNLOADS)]

            assert await download(parts, bobs, BOB) == b"bob's"
            assert not any(each.done() for each in waiting)
        assert set(await asyncio.gather(*waiting)) == {b"ann's"}

    serve(tmp_path, scenario, home=tmp_path)


def test_a_quota_can_be_used_to_the_byte_and_binds_one_user_across_a_restart(tmp_path):
    first = os.urandom(MIB)

    async def fill(parts, runtime):
        with pytest.raises(ConflictError, match="would take ann past the upload quota of 2 MiB"):
            await upload(parts, bytes(2 * MIB + 1))
        await upload(parts, first)
        with pytest.raises(ConflictError, match=r"of which 1,048,576 bytes are in use.*raise --upload-quota"):
            await upload(parts, bytes(MIB + 1))
        await upload(parts, bytes(MIB))

    async def restarted(parts, runtime):
        with pytest.raises(ConflictError, match="upload quota"):
            await upload(parts, b"")
        assert await download(parts, await upload(parts, first)) == first
        await upload(parts, bytes(2 * MIB), BOB)

        runtime.ahead = KEEP_AFTER_TAKEOVER
        await upload(parts, os.urandom(MIB))
        assert len(names(parts.server.log)) == 3

    for scenario in fill, restarted:
        serve(tmp_path, scenario, home=tmp_path, upload_quota=2)


def test_neither_small_files_nor_simultaneous_ones_get_round_the_quota(tmp_path):
    async def scenario(parts, runtime):
        uploads = (upload(parts, b"%d" % number) for number in range(40))
        outcomes = await asyncio.gather(*uploads, return_exceptions=True)

        assert len(names(parts.server.log)) == MIB // MIN_CHARGE_BYTES == 16
        assert sum(isinstance(each, ConflictError) for each in outcomes) == 24

    serve(tmp_path, scenario, home=tmp_path, upload_quota=1)


def test_only_the_files_of_a_users_own_finished_work_make_way_for_their_next(tmp_path):
    async def scenario(parts, runtime):
        call = parts.service.call
        live, finished, unsubmitted = [await upload(parts, os.urandom(MIB)) for _ in range(3)]
        bobs = await upload(parts, b"bob's", BOB)
        await call(shipping(live), ANN)
        await call(KillApplication(await call(shipping(finished), ANN)), ANN)
        await call(KillApplication(await call(shipping(bobs), BOB)), BOB)

        new = await upload(parts, os.urandom(MIB))

        assert names(parts.server.log) == {live, unsubmitted, new, bobs}
        with pytest.raises(ConflictError, match="upload quota"):
            await upload(parts, b"one more")

    serve(tmp_path, scenario, home=tmp_path, upload_quota=3)


def test_a_file_that_two_submissions_uploaded_is_kept_for_the_second(tmp_path):
    async def scenario(parts, runtime):
        call, data = parts.service.call, os.urandom(MIB)
        digest, _ = await upload(parts, data), await upload(parts, data)
        await call(KillApplication(await call(shipping(digest), ANN)), ANN)

        with pytest.raises(ConflictError, match="upload quota"):
            await upload(parts, b"another")
        await call(KillApplication(await call(shipping(digest), ANN)), ANN)
        assert {await upload(parts, b"another")} == names(parts.server.log)

    serve(tmp_path, scenario, home=tmp_path, upload_quota=1)


def test_a_master_can_store_a_checkpoint_when_waiting_applications_have_used_the_quota(tmp_path):
    async def scenario(parts, runtime):
        master = Caller("ann", role=Role.MASTER)
        await parts.service.call(shipping(await upload(parts, os.urandom(MIB))), ANN)

        await upload(parts, os.urandom(MIB), master)
        with pytest.raises(ConflictError, match="upload quota"):
            await upload(parts, b"more", master)

    serve(tmp_path, scenario, home=tmp_path, upload_quota=1)


def test_a_file_that_is_submitted_during_a_sweep_is_kept(tmp_path):
    async def scenario(parts, runtime):
        digest, slicer = await upload(parts, b"data"), parts.service.slicer
        run = slicer.run

        async def run_and_then_submit(steps, user):
            result = await run(steps, user)
            await parts.service.call(shipping(digest), ANN)
            return result

        runtime.ahead, slicer.run = KEEP_UNUSED, run_and_then_submit
        await parts.files.sweep()

        assert await download(parts, digest) == b"data"

    serve(tmp_path, scenario, home=tmp_path)


def test_a_leader_starts_and_sweeps_on_a_disk_that_something_else_has_filled(tmp_path):
    async def ship(parts, runtime):
        await parts.service.call(shipping(await upload(parts, b"needed")), ANN)
        await upload(parts, bytes(8 * MIB))

    async def sweep(parts, runtime):
        with pytest.raises(ConflictError, match="reserved for the log"):
            await upload(parts, b"new")
        needed = await upload(parts, b"needed")
        await parts.service.call(shipping(needed), ANN)

        runtime.ahead = KEEP_AFTER_TAKEOVER
        await parts.files.sweep()
        assert names(parts.server.log) == {needed}

    with small_disk(tmp_path / "disk") as disk:
        serve(disk, ship, home=disk)
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(64 * MIB))
        serve(disk, sweep, home=disk)


def test_files_leave_inodes_for_the_log(tmp_path):
    async def scenario(parts, runtime):
        with pytest.raises(ConflictError, match="reserved for the log"):
            for number in range(100):
                await upload(parts, b"%d" % number)

        assert os.statvfs(disk).f_favail >= 20

    with small_disk(tmp_path / "disk", inodes=100) as disk:
        serve(disk, scenario, home=disk)


def test_past_the_limit_on_live_applications_a_submission_is_told_to_try_again(tmp_path):
    async def scenario(parts, runtime):
        call, spec = parts.service.call, Submission(command=["true"]).spec()
        first = await call(Submit(spec, request_id="first"), ANN)

        with pytest.raises(OverloadedError, match="Try again"):
            await call(Submit(spec), ANN)
        assert await call(Submit(spec, request_id="first"), ANN) == first
        await call(KillApplication(first), ANN)
        assert await call(Submit(spec), ANN) != first

    serve(tmp_path, scenario, max_applications=1)
