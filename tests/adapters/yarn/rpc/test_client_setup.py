"""`clew yarn-config` and `clew token create --credentials`."""

from xml.etree import ElementTree

from clew.adapters.yarn.rpc.credentials_reader import read_credentials
from clew.adapters.yarn.rpc.site_files import Endpoint, site_files
from tests.processes import Processes, free_port


def settings(content):
    return {entry.findtext("name"): entry.findtext("value") for entry in ElementTree.fromstring(content)}


def test_the_files_name_every_server_even_one_that_is_down(cluster, tmp_path):
    server, down = cluster.servers[0], f"http://127.0.0.1:{free_port()}"

    cluster.clew("yarn-config", tmp_path)
    cluster.clew("yarn-config", tmp_path, "--server", f"{down},{server.url}")

    written = settings((tmp_path / "yarn-site.xml").read_bytes())
    assert written["yarn.resourcemanager.ha.rm-ids"] == "server1,server2"
    assert written["yarn.resourcemanager.webapp.address.server1"] == down.removeprefix("http://")
    assert written["yarn.resourcemanager.scheduler.address.server1"] == f"127.0.0.1:{server.rpc_port}"
    assert settings((tmp_path / "core-site.xml").read_bytes()) == {"fs.defaultFS": "file:///"}


def test_https_and_ipv6_are_written_as_hadoop_reads_them():
    written = settings(site_files([Endpoint("https://[::1]:8090", 8032)])["yarn-site.xml"])

    assert written["yarn.http.policy"] == "HTTPS_ONLY"
    assert written["yarn.resourcemanager.webapp.https.address"] == "[::1]:8090"
    assert written["yarn.resourcemanager.address"] == "[::1]:8032"


def test_someone_elses_configuration_is_not_overwritten(cluster, tmp_path):
    (tmp_path / "yarn-site.xml").write_text("<configuration/>")

    done = cluster.clew("yarn-config", tmp_path, check=False)

    assert (done.returncode, "yarn-site.xml was not written by Clew" in done.stderr) == (1, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("yarn-site.xml", "<configuration/>")]


def test_an_estate_keeps_its_own_file_system_settings(cluster, tmp_path):
    (tmp_path / "core-site.xml").write_text("<configuration/>")

    done = cluster.clew("yarn-config", tmp_path)

    assert "core-site.xml was not written by Clew, and is left" in done.stderr
    assert (tmp_path / "core-site.xml").read_text() == "<configuration/>"
    assert settings((tmp_path / "mapred-site.xml").read_bytes())["mapreduce.framework.name"] == "yarn"


def test_a_credentials_file_is_private_and_holds_the_printed_token(cluster, tmp_path):
    port, path = cluster.servers[0].rpc_port, tmp_path / "tokens"
    by_name = cluster.servers[0].url.replace("127.0.0.1", "localhost")

    printed = cluster.clew("token", "create", "--user", "cy", "--credentials", path, "--server", by_name).stdout

    token, *others = read_credentials(path.read_bytes()).tokens.values()
    assert f"{token.password.decode()}\n" == printed
    assert {(each.kind, each.password) for each in others} == {(b"WEBHDFS delegation", token.password)}
    assert {f"localhost:{port}", f"127.0.0.1:{port}"} <= set(token.service.decode().split(","))
    assert path.stat().st_mode & 0o077 == 0


def test_a_credentials_file_replaces_only_another(cluster, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert cluster.credentials("cy").read_bytes() != cluster.credentials("cy").read_bytes()

    done = cluster.clew("token", "create", "--user", "cy", "--credentials", notes, check=False)

    assert (done.returncode, done.stdout, notes.read_text()) == (1, "", "mine")
    assert "is not a credentials file" in done.stderr


def test_a_server_without_rpc_says_how_to_turn_it_on_and_issues_no_token(tmp_path):
    with Processes(tmp_path) as cluster:
        cluster.add_server()

        for command in (["yarn-config"], ["token", "create", "--user", "cy", "--credentials"]):
            done = cluster.clew(*command, tmp_path / "out", check=False)
            assert (done.returncode, "Start it with --rpc-port 8032." in done.stderr) == (1, True)

        assert not (tmp_path / "out").exists()
        assert cluster.client().list_tokens() == []
