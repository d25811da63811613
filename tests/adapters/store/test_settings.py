"""A wrong setting gives an error that names its cause, and repeats no secret."""

import pytest

from clew.adapters.store.interface import StoreError
from clew.adapters.store.urls import open_store
from clew.core.errors import InvalidRequestError


@pytest.mark.parametrize("url", ["s3://user:hunter2@bucket/a", "s3://bucket?key=hunter2", "file://hunter2", "/hunter2"])
def test_a_bad_url_is_not_repeated(url):
    with pytest.raises(InvalidRequestError, match="--store takes") as refusal:
        open_store(url)

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID", "hunter2", "InvalidAccessKeyId"),
        ("AWS_PROFILE", "hunter2", "ProfileNotFound"),
        ("AWS_ENDPOINT_URL_S3", "user:hunter2@127.0.0.1", "not a valid URL"),
        ("AWS_CREDENTIAL_EXPIRATION", "2001-01-01T00:00:00Z", "have not expired"),
    ],
)
def test_bad_s3_settings_are_a_failure_of_the_store(s3_url, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)

    with pytest.raises(StoreError, match=cause) as failure:
        open_store(s3_url).put("a", [b"x"])

    assert "hunter2" not in str(failure.value)
