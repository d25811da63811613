"""The table of a sweep's tasks."""

from clew import Submission
from tests.adapters.console.jobs import start, words
from tests.processes import eventually

TRIAL = "case $CLEW_TASK_INDEX in 0) ;; 10) exit 3;; *) exec sleep 600;; esac"


def sweep(client):
    """Task 0 has succeeded, 10 has failed, and 20 runs."""
    app = client.submit_application(Submission(command=["sh", "-c", TRIAL], array="0-590:10", max_parallel=1))
    eventually(lambda: client.get_task_report(app, 20).run_ms is not None)
    return app


def test_a_sweeps_page_counts_its_tasks_and_lists_them_in_pages_and_by_state(cluster, visitor):
    app, http = sweep(cluster.client()), visitor(cluster.url, cluster.token)

    first, second, failed = (http.get(f"/apps/{app}?{query}") for query in ("", "after_task=240", "tasks=failed"))

    assert words(first, "tasks").startswith("Tasks 60 All 1 succeeded 1 failed 1 running 57 waiting Task State")
    assert "Array 0-590:10 Max parallel 1" in words(first, "facts")
    assert words(first, "task-10").startswith("Task 10 Failed 3 ")
    assert words(first, "task-240").startswith("Task 240 Waiting ")
    assert "after_task=240#tasks" in first.text and 'id="task-250"' not in first.text
    assert 'id="task-250"' in second.text and 'id="task-240"' not in second.text
    assert failed.text.count('id="task-') == 1 and words(failed, "task-10")
    assert " Running 2/60 " in words(http.get("/apps"), app)


def test_one_task_can_be_killed_from_the_page(cluster, visitor):
    admin, http = cluster.client(), visitor(cluster.url, cluster.token)
    app = sweep(admin)

    refused = http.post(f"/apps/{app}/kill-task", data={"task": "x"})
    accepted = http.post(f"/apps/{app}/kill-task", data={"task": "20", "reason": "<b>Slow</b>"})

    assert (refused.status_code, accepted.status_code) == (400, 303)
    eventually(lambda: admin.get_task_report(app, 30).state == "RUNNING")
    assert words(http.get(f"/apps/{app}"), "task-20").endswith(": <b>Slow</b>")


def test_the_tasks_that_did_not_succeed_are_rerun_once_however_often_the_form_is_sent(cluster, visitor):
    admin, http = cluster.client(), visitor(cluster.url, cluster.token)
    admin.kill_application(app := sweep(admin))

    page = http.get(f"/apps/{app}")
    first, second = (http.post(f"/apps/{app}/rerun", data={"tasks": "failed", "position": "7"}) for _ in range(2))

    assert "59 unsuccessful All 60" in words(page, "rerun")
    again = admin.get_application_report(first.headers["location"].removeprefix("/apps/"))
    assert (again.rerun_of, again.tasks, second.headers["location"]) == (app, 59, first.headers["location"])


def test_other_applications_have_neither_the_table_nor_the_form(cluster, visitor):
    page = visitor(cluster.url, cluster.token).get(f"/apps/{start(cluster.client(), tasks=2)}")

    assert 'id="tasks"' not in page.text and "kill-task" not in page.text
