import subprocess
import sys

import pytest

from clew.adapters.log.urls import open_log, parse_kafka_url
from clew.core.errors import LogError


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("", "not a log URL"),
        ("events.db", "Write sqlite:///PATH"),
        ("sqlite://events.db", "four slashes"),
        ("sqlite:///", "not a log URL"),
        ("postgres://127.0.0.1/clew", "not a log URL"),
        ("kafka://127.0.0.1/clew", "Write HOST:PORT"),
        ("kafka://127.0.0.1:99999/clew", "Write HOST:PORT"),
        ("kafka://127.0.0.1:1,/clew", "Write HOST:PORT"),
        ("kafka://127.0.0.1:1", "must end in a cluster's name"),
        ("kafka://127.0.0.1:1/a/b", "must end in a cluster's name"),
        ("kafka://127.0.0.1:1/größe", "ASCII letters"),
    ],
)
def test_a_bad_url_says_how_to_write_one(url, message):
    with pytest.raises(LogError, match=message):
        open_log(url, create=True)


def test_a_password_in_a_url_is_refused_and_not_repeated():
    with pytest.raises(LogError, match="CLEW_KAFKA_SASL_PASSWORD") as refusal:
        open_log("kafka://me:hunter2@127.0.0.1:1/clew")

    assert "hunter2" not in str(refusal.value)


def test_a_kafka_url_lists_brokers():
    assert parse_kafka_url("kafka://a.b:1, [::1]:2/prod-1/") == (["a.b:1", "[::1]:2"], "prod-1")


def test_a_relative_path_is_taken_literally_and_pinned_when_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    log = open_log("sqlite:///new folder/50% ü?#.db", create=True)

    assert log.url == f"sqlite:///{tmp_path}/new folder/50% ü?#.db"
    assert [path.name for path in (tmp_path / "new folder").iterdir()] == ["50% ü?#.db"]


def test_the_embedded_log_does_not_import_kafka(tmp_path):
    script = "import sys, clew.adapters.log.urls as u; u.open_log(sys.argv[1], create=True); print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", script, f"sqlite:///{tmp_path}/e.db"], text=True).split()

    assert "sqlite3" in modules
    assert "kafka" not in modules
