"""When the saver asks the leader to put off a container's end. `tests/end_to_end/test_store.py` tests the saving."""

import os
from contextlib import closing

from clew.adapters.agent import result_saver
from clew.adapters.agent.reconciler import ContainerKey
from clew.adapters.agent.work_dir import WorkDir
from clew.adapters.store.urls import open_store
from clew.core.nodes.protocol import ContainerStatus, LaunchOrder, NodeStatus


def test_an_end_does_not_wait_behind_the_same_users_overdue_saves(tmp_path, folder_url, monkeypatch):
    with closing(WorkDir(tmp_path / "node")) as work_dir:
        # It is not started, so no save leaves its queue, as when a store that hangs holds every thread.
        saver = result_saver.ResultSaver(open_store(folder_url), work_dir, link=None, loop=None)

        def waits(container_id, user, seconds=3600):
            monkeypatch.setattr(result_saver, "WAIT_SECONDS", seconds)
            key = ContainerKey("", container_id)
            os.mkdir(work_dir.paths(key).root)
            saver.container_launched(key, LaunchOrder(user=user, command=("true",)))
            saver.container_ended(key, started=True)
            ended = ContainerStatus(container_id=container_id, started=True, exit_status=0)
            return saver.annotate(NodeStatus(containers=(ended,))).containers[0].wait_for_results

        assert waits("first", "ann") and waits("second", "ann")
        assert not waits("overdue", "ann", seconds=0)
        assert (waits("next", "ann"), waits("neighbour", "bo")) == (False, True)
