"""Submitting and listing, in the cases that the Java program does not reach."""

import zipfile

import pytest
from msgspec.structs import asdict

from clew import Resource
from clew.adapters.yarn.credentials import HadoopCredentials, HadoopToken
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.credentials_reader import read_credentials
from clew.adapters.yarn.rpc.frames import framed
from clew.adapters.yarn.rpc.messages import security
from clew.adapters.yarn.rpc.messages.applications import ApplicationsRequestScope, YarnApplicationState
from clew.adapters.yarn.rpc.messages.containers import ApplicationAccessType, LocalResourceType
from tests.adapters.yarn.rpc.client import RemoteError
from tests.adapters.yarn.rpc.masters import ScriptedMaster, row, submit
from tests.processes import eventually

STORAGE = HadoopToken(b"\xff" * 200, b"password", b"STORAGE", b"store:1")
SECRETS = {b"long": bytes(range(256)) * 2}
PARENTS = HadoopToken(b"of", b"another master", b"YARN_AM_RM_TOKEN", b"")


def as_message(credentials):
    tokens = [{"alias": alias, "token": asdict(token)} for alias, token in credentials.tokens.items()]
    secrets = [{"alias": alias, "secret": secret} for alias, secret in credentials.secrets.items()]
    return b"HDTS\1" + framed(security.Credentials(tokens=tokens, secrets=secrets))[4:]


def local(name, path, kind):
    resource = {"resource": {"scheme": "file", "file": str(path)}, "timestamp": path.stat().st_mtime_ns // 10**6}
    return {"key": name, "value": resource | {"type": kind}}


def output_of(cluster, application_id):
    app = cluster.client().wait_for_application(application_id, timeout=60)
    assert app.final_status == "SUCCEEDED", app.diagnostics
    return cluster.clew("app", "logs", application_id).stdout


def listed(client, **filters):
    found = client.call("getApplications", **filters).applications
    return [convert.application_text(app.application_id) for app in found]


def test_a_master_starts_as_on_yarn(cluster, ann, tmp_path):
    (script := tmp_path / "100% a #script?.sh").write_text("#!/bin/sh\necho ran $1")
    with zipfile.ZipFile(tmp_path / "conf.zip", "w") as archive:
        archive.writestr("inner/site.xml", "unpacked\n")
    launch = {
        "local_resources": [
            local("run", script, LocalResourceType.FILE),
            local("conf", tmp_path / "conf.zip", LocalResourceType.ARCHIVE),
        ],
        "environment": [{"key": "CLASSPATH", "value": "conf<CPS>{{NM_PORT}}"}],
    }

    app = submit(ann, "./run '{{CLASSPATH}}' && cat conf/inner/site.xml 1><LOG_DIR>/stdout", launch=launch)

    assert output_of(cluster, app) == f"ran conf:{cluster.servers[0].rpc_port}\nunpacked\n"


@pytest.mark.parametrize("encode", [HadoopCredentials.encode, as_message])
def test_a_master_gets_the_submitted_credentials_and_a_token_of_its_own(cluster, ann, connect, tmp_path, encode):
    submitted, copy = encode(HadoopCredentials({b"store": STORAGE, b"parent": PARENTS}, SECRETS)), tmp_path / "copy"
    command = f"cp -p $HADOOP_TOKEN_FILE_LOCATION {copy}.new; mv {copy}.new {copy}; sleep 600"

    app = submit(ann, command, launch={"tokens": submitted + bytes(30)})

    eventually(copy.exists)
    given = read_credentials(copy.read_bytes())
    own = given.tokens.pop(b"")
    assert given == HadoopCredentials({b"store": STORAGE}, SECRETS)
    assert copy.stat().st_mode & 0o077 == 0
    master = ScriptedMaster(app, own)
    master.connect(connect(cluster.servers[0]))
    master.register()
    assert cluster.client().get_application_report(app).state == "RUNNING"
    assert "password" not in cluster.clew("events", "--json").stdout


@pytest.mark.parametrize(
    "tokens", [b"junk", b"HDTS\2", b"HDTS\0\5", b"HDTS\0\x88" + b"\x7f" * 8, b"HDTS\0\xff", b"HDTS\1\7"]
)
def test_credentials_that_cannot_be_read_are_refused_at_once(ann, tokens):
    with pytest.raises(RemoteError, match="YarnException: The launch context's tokens are not a credentials file"):
        submit(ann, "true", launch={"tokens": tokens})


def test_a_submissions_settings_reach_the_application(cluster, ann):
    gpu = {"memory": 128, "virtual_cores": 2, "resource_value_map": [{"key": "yarn.io/gpu", "value": 1}]}
    sized = row(1, node_label_expression="ssd") | {"capability": gpu}

    app = submit(ann, "true", am_container_resource_request=[sized], application_timeouts=[{"timeout": 3600}])

    report = cluster.client().get_application_report(app)
    assert (report.pending, report.labels) == (Resource(128, 2, gpus=1), ("ssd",))
    assert report.deadline - report.start_time == 3_600_000


def test_an_id_cannot_be_used_for_a_second_application(ann):
    app = submit(ann, "sleep 600")

    with pytest.raises(RemoteError, match=r"YarnException: .* was already used for a different submission"):
        submit(ann, "true", application_id=convert.application_id(app))


def test_other_users_see_only_what_the_acls_allow(cluster, ann, connect):
    bob = connect(cluster.servers[0]).log_in(cluster.client().create_token(user="bob").token)
    viewers = {"application_acls": [{"access_type": ApplicationAccessType.VIEW_APP, "acl": "bob "}]}
    closed, shown, own = submit(ann), submit(ann, launch=viewers), submit(bob)
    live = {"application_states": [YarnApplicationState.ACCEPTED]}

    hidden = bob.call("getApplicationReport", application_id=convert.application_id(closed)).application_report

    assert (hidden.diagnostics, hidden.app_resource_usage.used_resources.memory) == ("N/A", -1)
    assert (hidden.current_application_attempt_id.attempt_id, hidden.HasField("am_rm_token")) == (-1, False)
    assert set(listed(bob, **live)) == {closed, shown, own}
    assert set(listed(bob, **live, scope=ApplicationsRequestScope.VIEWABLE)) == {shown, own}
    assert listed(bob, **live, scope=ApplicationsRequestScope.OWN) == [own]
    with pytest.raises(RemoteError, match="AccessControlException: bob may not change"):
        bob.call("forceKillApplication", application_id=convert.application_id(shown))


def test_a_listing_obeys_each_filter(cluster, ann):
    tagged = {"application_tags": ["listing"]}
    ended, live = submit(ann, application_name="one", **tagged), submit(ann, application_name="two", **tagged)
    ann.call("forceKillApplication", application_id=convert.application_id(ended))
    report = cluster.client().get_application_report(ended)

    assert listed(ann, **tagged) == [live, ended]
    assert listed(ann, **tagged, limit=1) == [live]
    assert listed(ann, **tagged, name="one") == [ended]
    assert listed(ann, **tagged, finish_begin=report.finish_time) == [ended]
    assert listed(ann, **tagged, start_end=report.start_time - 1) == []
    assert listed(ann, **tagged, application_states=[YarnApplicationState.NEW_SAVING]) == []
    with pytest.raises(RemoteError, match="99 is not a YarnApplicationState"):
        listed(ann, application_states=[99])
