import httpx
import pytest

from clew import LocalCluster
from clew.adapters.api_contract.timestamps import now
from clew.adapters.console.login_tickets import TicketKind, issue, link
from clew.adapters.server.runtime import ServerRuntime
from clew.core.values.units import HOUR
from tests.adapters.console.jobs import start, words


def test_a_link_signs_in_once_and_does_not_hold_the_token(cluster, visitor):
    address = link(cluster.url, cluster.token)
    first, second = visitor(cluster.url), visitor(cluster.url)

    entered, refused = first.get(address), second.get(address)

    assert cluster.token.rpartition(".")[2] not in address + entered.headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax"} <= set(entered.headers["set-cookie"].split("; "))
    assert (entered.headers["location"], first.get("/").status_code) == ("/", 200)
    assert (refused.status_code, second.get("/").status_code) == (401, 401)
    assert "clew console prints a new one" in words(refused)
    assert first.get(address).headers["location"] == "/"


def test_looking_at_a_link_does_not_use_it_up(cluster, visitor):
    address, http = link(cluster.url, cluster.token), visitor(cluster.url)

    assert "set-cookie" not in http.head(address).headers
    assert "set-cookie" not in http.get(address, headers={"Sec-Fetch-Site": "cross-site"}).headers
    assert http.get(address).status_code == 303


@pytest.mark.parametrize(
    "spoil",
    [
        lambda token: issue(token, TicketKind.LINK, now() + HOUR),
        lambda token: issue(token, TicketKind.SESSION, now()),
        lambda token: issue(token[:-4], TicketKind.LINK, now()),
        lambda token: issue("clew_0.owner_root.0", TicketKind.LINK, now()),
        lambda token: issue(token, TicketKind.LINK, now()) + "é",
        lambda token: "a-b-c-d",
        lambda token: token,
    ],
    ids=["from the future", "a session", "wrong secret", "unknown key", "not ascii", "noise", "the token itself"],
)
def test_a_bad_link_signs_nobody_in(cluster, visitor, spoil):
    response = visitor(cluster.url).get("/sign-in", params={"code": spoil(cluster.token)})

    assert (response.status_code, response.cookies) == (401, {})


def test_links_last_an_hour_and_sessions_twelve(visitor, monkeypatch):
    with LocalCluster(0) as cluster:
        address, http = link(cluster.url, cluster.token), visitor(cluster.url, cluster.token)

        monkeypatch.setattr(ServerRuntime, "now", lambda _: now() + HOUR)
        assert (visitor(cluster.url).get(address).status_code, http.get("/nodes").status_code) == (401, 200)
        monkeypatch.setattr(ServerRuntime, "now", lambda _: now() + 12 * HOUR)
        assert "Your session has ended" in words(http.get("/nodes"))


def test_a_restart_keeps_sessions_and_does_not_revive_links(tmp_path, visitor):
    with LocalCluster(0, home=tmp_path) as cluster:
        code, http = issue(cluster.token, TicketKind.LINK, now()), visitor(cluster.url)
        assert http.get("/sign-in", params={"code": code}).status_code == 303

    with LocalCluster(0, home=tmp_path) as cluster:
        assert http.get(f"{cluster.url}/nodes", headers={"Origin": cluster.url}).status_code == 200
        assert visitor(cluster.url).get("/sign-in", params={"code": code}).status_code == 401


def test_a_session_ends_with_its_token(cluster, visitor):
    issued = cluster.client().create_token(user="brief")
    http = visitor(cluster.url, issued.token)

    cluster.client().cancel_token(issued.token_id)

    assert "expired or was cancelled" in words(http.get("/"))


def test_a_copy_of_the_cookie_is_useless_after_signing_out(cluster, visitor):
    http, copy = visitor(cluster.url, cluster.token), visitor(cluster.url)
    copy.cookies = httpx.Cookies(http.cookies)
    assert copy.get("/").status_code == 200

    http.post("/sign-out")

    assert (http.get("/").status_code, copy.get("/").status_code) == (401, 401)


def test_the_api_does_not_take_a_session(cluster, visitor):
    http = visitor(cluster.url, cluster.token)
    (session,) = http.cookies.values()

    assert http.get("/v1/cluster").status_code == 401
    assert http.get("/v1/cluster", headers={"Authorization": f"Bearer {session}"}).status_code == 401


@pytest.mark.parametrize("origin", ["http://127.0.0.1:1", "null", None])
def test_a_form_must_come_from_the_consoles_own_pages(cluster, visitor, origin):
    app, http = start(cluster.client()), visitor(cluster.url, cluster.token)
    del http.headers["Origin"]

    response = http.post(f"/apps/{app}/kill", headers={"Origin": origin} if origin else {})

    assert response.status_code == 403
    assert cluster.client().get_application_report(app).state == "RUNNING"


@pytest.mark.parametrize("path", ["/sign-in", "/sign-out"])
def test_another_origin_can_sign_nobody_in_or_out(cluster, visitor, path):
    http = visitor(cluster.url, cluster.token)

    response = http.post(path, data={"token": cluster.token}, headers={"Origin": "http://127.0.0.1:1"})

    assert (response.status_code, response.headers.get("set-cookie")) == (403, None)


@pytest.mark.parametrize(
    ("back", "reached"),
    [("/apps?at=3", "/apps?at=3"), *((each, "/") for each in ("//a.test", "/\\a.test", "http://a.test", "/\t/a.test"))],
)
def test_signing_in_leads_back_only_within_the_console(cluster, visitor, back, reached):
    response = visitor(cluster.url).post("/sign-in", data={"token": f" {cluster.token}\n", "back": back})

    assert response.headers["location"] == reached


def test_under_simple_authentication_a_name_is_enough(visitor):
    with LocalCluster(0, auth="simple") as cluster:
        http = visitor(cluster.url)
        assert '<span class="user">anonymous<' in http.get("/").text

        http.post("/sign-in", data={"user": "zoë"})

        assert '<span class="user">zoë<' in http.get("/").text
        assert http.get("/", headers={"Host": "a.test", "Origin": "http://a.test"}).status_code == 403


def test_otherwise_a_name_is_not(cluster, visitor):
    (cookie,) = visitor(cluster.url, cluster.token).cookies

    assert visitor(cluster.url).post("/sign-in", data={"user": "root"}).status_code == 401
    assert visitor(cluster.url).get("/", headers={"Cookie": f"{cookie}=as:root"}).status_code == 401
