import pytest

from clew.adapters.queue_files.load import load_queue_file
from clew.core.errors import QueueFileError


@pytest.fixture
def load(tmp_path):
    """Save text or bytes as a file, and load it."""

    def save_and_load(content):
        path = tmp_path / "queues"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_queue_file(path)

    return save_and_load


@pytest.fixture
def refusal(load, tmp_path):
    """The message with which a file is refused, after the file's name."""

    def message(content):
        with pytest.raises(QueueFileError) as caught:
            load(content)
        name, _, rest = str(caught.value).partition(": ")
        assert name == str(tmp_path / "queues")
        return rest

    return message
