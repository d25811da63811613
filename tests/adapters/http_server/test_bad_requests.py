import httpx
import pytest

import clew
from clew import LocalCluster, Resource, Submission
from clew.adapters.api_contract.routes import ROUTES


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(0) as cluster:
        yield cluster


@pytest.fixture
def http(cluster):
    with httpx.Client(base_url=cluster.url, timeout=60, headers={"Authorization": f"Bearer {cluster.token}"}) as http:
        yield http


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"not json", "not a JSON object"),
        (b"[]", "not a JSON object"),
        (b'{"spec": {"name": "\xff"}}', "not a JSON object"),
        (b'{"spec": {"name": "\\ud800"}}', "not a JSON object"),
        (b'{"spec":' + b"[" * 100_000, "not a JSON object"),
        (b"{}", "missing required field `spec`"),
        (b'{"spec": {"taks": 2}}', "unknown field `taks`"),
        (b'{"spec": {"resource": {"memory_mb": 1.5}}}', "Expected `int`"),
        (b'{"spec": {}}', "no command"),
        (b'{"spec": {"name": "' + b"x" * 2**20 + b'"}}', "larger than the limit"),
    ],
    ids=range(10),
)
def test_a_malformed_body_is_refused_with_its_cause(http, body, complaint):
    reply = http.post("/v1/applications", content=body)

    assert (reply.status_code, reply.json()["error"]) == (400, "InvalidRequestError")
    assert complaint in reply.json()["message"]


@pytest.mark.parametrize(
    ("wishes", "complaint"),
    [
        ({"command": "echo hi"}, "list of words"),
        ({"tasks": 10**6}, "number of tasks"),
        ({"tasks": "2"}, "tasks"),
        ({"name": "x" * 1000}, "limit is 256"),
        ({"name": "\udcff"}, "Unicode"),
        ({"command": ["echo", "a\0b"]}, "NUL"),
        ({"env": {"A": "x" * 200_000}}, "environment"),
        ({"env": {"A": 1}}, "env"),
        ({"resource": Resource(-1, 1)}, "memory_mb"),
        ({"resource": Resource(2**70, 1)}, "memory_mb"),
        ({"files": ["/no/such/file"]}, "cannot be shipped"),
        ({"archives": [__file__]}, "not a tar or zip"),
        ({"application_id": "application_9999999999999_0001"}, "did not issue"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause_and_leaves_nothing(cluster, wishes, complaint):
    client = cluster.client()

    with pytest.raises(clew.InvalidRequestError, match=complaint):
        client.submit_application(Submission(**{"command": ["true"]} | wishes))
    assert client.get_applications() == []


@pytest.mark.parametrize("value", ["9" * 30, "-1", "%00", "%ff", "application_1_1", "x" * 5000], ids=range(6))
def test_no_value_in_a_path_or_a_query_is_a_fault_of_the_servers(http, value):
    for route in ROUTES:
        if route.method == "GET":
            path = route.path.format_map(dict.fromkeys(route.in_path, value))
            names = [
                name for name in (*route.request.__struct_fields__, "at") if name not in (*route.in_path, "wait_ms")
            ]
            for query in ("", *(f"?{name}={value}" for name in names)):
                assert http.get(path + query).status_code < 500, path + query


def test_an_id_that_never_existed_and_one_that_is_malformed_get_different_answers(cluster):
    client = cluster.client()

    with pytest.raises(clew.ApplicationNotFoundError):
        client.get_application_report("application_1_0001")
    with pytest.raises(clew.InvalidRequestError, match="not an id like"):
        client.get_application_report("job_1")
    with pytest.raises(clew.QueueNotFoundError, match=r'Did you mean "root\.default"'):
        client.get_queue_info("defualt")


def test_the_openapi_document_has_every_route_and_every_type_that_it_names(http):
    reply = http.get("/v1/openapi.json")
    document = reply.json()

    assert {(method, path) for path, item in document["paths"].items() for method in item} == {
        (route.method.lower(), route.path) for route in ROUTES
    }
    named = {part.partition('"')[0] for part in reply.text.split("#/components/schemas/")[1:]}
    assert named == set(document["components"]["schemas"])
    assert "log_url" in document["components"]["schemas"]["ContainerReport"]["properties"]
