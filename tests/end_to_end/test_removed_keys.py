"""A key is taken out of the key file while work that was sealed under it is still live."""

import secrets
import sys

from clew import Submission
from tests.processes import Processes, eventually, output, running

MASTER = """
import os, time, clew
with clew.Master() as master:
    master.register()
    if master.load_checkpoint() is None:
        master.save_checkpoint(b"state")
        print("saved", flush=True)
        while not os.path.exists("fail"):
            time.sleep(0.02)
        os._exit(1)
"""
CAUSE = "which the server's key file no longer has"


def test_only_the_work_sealed_under_a_removed_key_fails_and_it_says_why(tmp_path):
    def restart_with(*keys):
        server.stop()
        (tmp_path / "key").write_text("\n".join(keys))
        server.start()

    def submit(*command, **options):
        return client.submit_application(Submission(command=command, labels=["late"], **options))

    (data := tmp_path / "data").write_text("shipped")
    with Processes(tmp_path) as cluster:
        server = cluster.add_server()
        first, second, third = (tmp_path / "key").read_text().strip(), secrets.token_hex(32), secrets.token_hex(32)
        client, agent = cluster.client(), cluster.add_agent("one")
        sound = submit("printenv", "WORD", env={"WORD": "first"})
        restart_with(first, second)
        with_env = submit("true", env={"WORD": "second"}, tasks=3)
        with_file = submit("cat", "data", files=[data], attempts=1)
        with_checkpoint = client.submit_application(Submission(command=[sys.executable, "-c", MASTER], master=True))
        [master] = running(client, with_checkpoint)
        eventually(lambda: output(client, master))

        restart_with(first, second, third)
        restart_with(first, third)
        agent.stop()
        agent.arguments += ["--label", "late"]
        agent.start()
        (next(agent.home.rglob(f"{master.container_id}+*")) / "work" / "fail").touch()

        for doomed in (with_env, with_file):
            report = client.wait_for_application(doomed, timeout=60)
            assert report.state == "FAILED" and CAUSE in report.diagnostics
        assert client.wait_for_application(with_checkpoint, timeout=60).state == "FAILED"
        assert CAUSE in output(client, client.get_containers(with_checkpoint)[-1], "stderr")
        again = submit("cat", "data", files=[data])
        for app, printed in ((sound, "first\n"), (again, "shipped")):
            assert client.wait_for_application(app, timeout=60).state == "FINISHED"
            assert output(client, client.get_containers(app)[0]) == printed
        agent.require_alive()
