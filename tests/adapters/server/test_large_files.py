"""Large shipped files, on their way through the leader into the store."""

import hashlib
import os

import pytest

from clew import AccessDeniedError, ConflictError, InvalidRequestError, NotFoundError, UnavailableError
from clew.adapters.api_contract.uploads import (
    MAX_LARGE_FILE_BYTES,
    PART_BYTES,
    CheckUpload,
    FindFile,
    GetFileAccess,
    OfferFile,
)
from clew.adapters.server.handlers.file_ledger import KEEP_AFTER_USE, KEEP_UNUSED, KEEP_WHILE_UPLOADING
from clew.adapters.server.handlers.files import OpenFile
from clew.adapters.server.handlers.large_files import ReceivePart
from clew.adapters.server.keys import Keys
from clew.adapters.server.server import Server
from clew.adapters.store.folder import FolderStore
from clew.adapters.store.large_files import open_part
from clew.core.access.caller import Caller, Role
from clew.core.applications.commands import KillApplication
from tests.adapters.server.in_process import ANN, serve
from tests.adapters.server.test_files import BOB, shipping
from tests.adapters.server.test_files import upload as upload_whole

ADMIN = Caller("root", admin=True)
PARTS = [b"secret: " * (PART_BYTES // 8), b"the end"]


def offer_of(parts):
    return OfferFile(sum(map(len, parts)), tuple(hashlib.sha256(part).hexdigest() for part in parts))


async def put(server, digest, number, data, caller=ANN):
    async def pieces():
        yield data

    await server.service.call(ReceivePart(digest, number, pieces()), caller)


async def upload(server, parts=PARTS, caller=ANN):
    offered = await server.service.call(offer_of(parts), caller)
    for number in offered.missing:
        await put(server, offered.digest, number, parts[number], caller)
    assert not (await server.service.call(offer_of(parts), caller)).missing
    return offered.digest


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def run(tmp_path, folder):
    """Each call is a new term of one cluster."""

    def run(scenario, **settings):
        async def with_store(server, runtime):
            server.server.store = FolderStore(folder, create=True)
            await scenario(server, runtime)

        serve(tmp_path, with_store, home=tmp_path, **settings)

    return run


def stored(folder):
    return {path.name for path in folder.glob("*/files/*")}


def test_an_upload_resumes_under_a_new_leader_and_is_not_repeated(run):
    async def first(server, runtime):
        digest = (await server.service.call(offer_of(PARTS), ANN)).digest
        await put(server, digest, 0, PARTS[0])
        with pytest.raises(InvalidRequestError, match="has stored no file"):
            await server.service.call(shipping(digest), ANN)

    async def second(server, runtime):
        resumed = await server.service.call(offer_of(PARTS), ANN)
        assert resumed.missing == (1,)
        assert await upload(server) == resumed.digest

    async def third(server, runtime):
        again = await server.service.call(offer_of(PARTS), ANN)
        assert again.missing == ()
        await server.service.call(shipping(again.digest), ANN)

    for term in (first, second, third):
        run(term)


def test_a_new_leader_asks_for_a_retry_until_it_has_listed_the_store(run):
    digests = []

    async def first(server, runtime):
        digests.append(await upload(server))

    async def second(server, runtime):
        with pytest.raises(UnavailableError, match="not yet listed"):
            await server.service.call(shipping(*digests), ANN)
        await server.files.large.sweep()
        await server.service.call(shipping(*digests), ANN)

    run(first)
    run(second)


def test_a_part_must_have_the_hash_that_was_offered(run, folder):
    async def scenario(server, runtime):
        digest = (await server.service.call(offer_of(PARTS), ANN)).digest
        for number, data, message in ((1, b"the END", "hash"), (0, PARTS[1], "hash"), (2, b"", "from 0 to 1")):
            with pytest.raises(InvalidRequestError, match=message):
                await put(server, digest, number, data)
        with pytest.raises(InvalidRequestError, match="2 parts"):
            await server.service.call(OfferFile(PART_BYTES + 1, offer_of(PARTS).part_hashes[:1]), ANN)
        assert not stored(folder)

    run(scenario)


def test_knowing_a_digest_or_the_hashes_gives_another_user_nothing(run):
    async def scenario(server, runtime):
        call, digest = server.service.call, await upload(server)
        small = await upload_whole(server, b"small")

        bobs = await call(offer_of(PARTS), BOB)
        assert (bobs.digest != digest, bobs.missing) == (True, (0, 1))
        assert [await call(FindFile(hashlib.sha256(b"small").hexdigest()), each) for each in (ANN, BOB)] == [
            small,
            None,
        ]
        with pytest.raises(InvalidRequestError, match="has stored no file"):
            await call(shipping(digest), BOB)
        with pytest.raises(NotFoundError, match="is not uploading"):
            await put(server, bobs.digest, 1, PARTS[1], ANN)
        with pytest.raises(InvalidRequestError, match="only nodes read it"):
            await call(OpenFile(digest), BOB)
        for caller in (BOB, Caller("node1", role=Role.AGENT, subject="node1")):
            with pytest.raises(AccessDeniedError):
                await call(GetFileAccess(digest), caller)

    run(scenario)


def test_the_store_holds_only_ciphertext_and_its_key_follows_the_clusters(run, folder, monkeypatch):
    async def scenario(server, runtime):
        digest = await upload(server)
        access = await server.service.call(GetFileAccess(digest), ADMIN)
        objects = {path.name: path.read_bytes() for path in (folder / access.folder).iterdir()}
        assert not any(secret in data for secret in (b"secret: ", b"the end", access.key) for data in objects.values())
        assert open_part(access.key, digest, 1, objects["00001"]) == PARTS[1]
        assert open_part(access.key, digest, 0, objects["00001"]) is None

        newer = os.urandom(32)
        monkeypatch.setattr(Server, "keys", Keys([bytes(32), newer]))
        await server.files.large.sweep()
        monkeypatch.setattr(Server, "keys", Keys([newer]))
        assert await server.service.call(GetFileAccess(digest), ADMIN) == access

    run(scenario)


def test_a_file_is_kept_while_it_is_needed_and_for_a_rerun_and_an_abandoned_one_for_an_hour(run, folder):
    async def scenario(server, runtime):
        call, sweep = server.service.call, server.files.large.sweep
        used = await upload(server)
        abandoned = (await call(offer_of([PARTS[0], b"other"]), ANN)).digest
        await put(server, abandoned, 0, PARTS[0])
        app = await call(shipping(used), ANN)
        await sweep()
        assert stored(folder) == {used, abandoned}

        runtime.ahead = KEEP_UNUSED
        await sweep()
        assert stored(folder) == {used}

        runtime.ahead += 2 * KEEP_AFTER_USE
        await sweep()
        await call(KillApplication(app), ANN)
        await sweep()
        assert stored(folder) == {used}

        runtime.ahead += KEEP_AFTER_USE
        await sweep()
        assert not stored(folder)

    run(scenario)


def test_the_quota_counts_an_upload_from_its_offer_and_makes_room_from_an_abandoned_one(run):
    async def scenario(server, runtime):
        other = offer_of([PARTS[0], b"other"])
        await server.service.call(other, ANN)
        with pytest.raises(ConflictError, match="raise --large-upload-quota"):
            await upload(server)
        await upload(server, caller=BOB)

        runtime.ahead = KEEP_WHILE_UPLOADING
        await upload(server)

    run(scenario, large_upload_quota=12)


def test_a_file_that_cannot_be_taken_is_refused_by_its_size_alone(run, tmp_path):
    async def with_store(server, runtime):
        for size, message in ((MAX_LARGE_FILE_BYTES + 1, "up to 64 GiB"), (2**31, "may take 1 GiB")):
            with pytest.raises(InvalidRequestError, match=message):
                await server.service.call(CheckUpload(size), ANN)

    async def without(server, runtime):
        with pytest.raises(InvalidRequestError, match=r"needs a store.*--store"):
            await server.service.call(CheckUpload(2**29), ANN)

    run(with_store, large_upload_quota=1024)
    serve(tmp_path, without, home=tmp_path)
