import sys
from contextlib import closing

import psutil
import pytest

from clew.adapters.api_contract.history import GetAudit, GetUsage
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.history.query_processes import SubprocessReader
from clew.core.applications.reports import ListApplications
from clew.core.errors import AccessDeniedError, UnavailableError
from tests.core.world import ADMIN, BOB


def workers_of(url):
    children = (each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE)
    return [each for each in children if url in each.cmdline()]


def test_a_worker_starts_when_needed_answers_as_the_in_process_reader_does_and_is_replaced(
    world, recording, tmp_path, monkeypatch
):
    world.add_node()
    job = world.run()
    world.wait("1m")
    recording.write()
    (tmp_path / "msgspec.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])

    with closing(SubprocessReader(recording.url, tmp_path / "theirs")) as workers:
        assert workers_of(recording.url) == []
        assert workers.ask(GetUsage(), ADMIN, None, world.now).value == recording.ask(GetUsage())

        [worker] = workers_of(recording.url)
        worker.kill()
        assert workers.ask(ListApplications(), ADMIN, AsOf(3)) == ([], 3)
        with pytest.raises(AccessDeniedError, match="bob may not view"):
            workers.ask(GetAudit(job.id), BOB)

    assert workers_of(recording.url) == []
    with pytest.raises(UnavailableError):
        workers.ask(GetUsage(), ADMIN)
