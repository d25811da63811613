"""An application's page shows what it waits for, and what waits for it."""

from clew import Submission
from tests.adapters.console.jobs import start, words


def test_both_ends_of_a_dependency_are_shown_to_those_who_may_see_them(cluster, visitor):
    admin, http = cluster.client(), visitor(cluster.url, cluster.token)
    first = start(admin, name="<b>prepare</b>", view_acl="*")
    second = admin.submit_application(Submission(command=["true"], name="train", after=[first]))

    assert words(http.get(f"/apps/{first}"), "dependents").endswith("train Succeed Dependent")
    page = http.get(f"/apps/{second}")
    assert words(page, "dependencies").endswith("prepare</b> Succeed Running") and "<b>prepare" not in page.text
    assert words(page, "why").startswith("Why it waits It waits for")

    outsider = visitor(cluster.url, admin.create_token(user="eve").token)
    assert 'id="dependents"' not in outsider.get(f"/apps/{first}").text
    assert 'id="dependencies"' not in outsider.get(f"/apps/{second}").text
