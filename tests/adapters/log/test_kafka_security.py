"""TLS, SASL and ACLs."""

import ipaddress
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from clew.adapters.log.kafka.security import security_options
from clew.adapters.log.urls import open_log
from clew.core.errors import LogError
from tests.adapters.log.blobs import get, put
from tests.adapters.log.events import events, read_all, values, wait_until, write
from tests.tools.jars import own_cluster

SASL = {"CLEW_KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT", "CLEW_KAFKA_SASL_MECHANISM": "PLAIN"}


def test_a_file_saved_on_windows_is_read_and_a_variable_overrides_it(tmp_path):
    file = tmp_path / "kafka.conf"
    lines = ["# ours", "", "security.protocol = sasl_plaintext", "sasl.mechanism=PLAIN", "sasl.username=a"]
    file.write_text("\r\n".join([*lines, "sasl.password=p=#ü "]), encoding="utf-8-sig")

    options = security_options(
        {"CLEW_KAFKA_CONFIG": str(file), "CLEW_KAFKA_SASL_USERNAME": "b", "CLEW_KAFKA_SERVICE_PORT": "9092"}
    )

    assert options == {
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "PLAIN",
        "sasl_plain_username": "b",
        "sasl_plain_password": "p=#ü",
    }


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"CLEW_KAFKA_SECURITY_PROTOCOL": "TLS"}, "Choose one of PLAINTEXT, SSL"),
        ({"CLEW_KAFKA_SASL_PASSWORD": "secret"}, "Set security.protocol to SASL_PLAINTEXT or SASL_SSL"),
        ({"CLEW_KAFKA_SASL_USER": "me"}, 'Did you mean "CLEW_KAFKA_SASL_USERNAME"'),
        (SASL, "needs the Kafka setting sasl.username"),
        ({**SASL, "CLEW_KAFKA_SSL_CA_LOCATION": "ca.pem"}, "Set security.protocol to SSL or SASL_SSL"),
        ({"CLEW_KAFKA_SECURITY_PROTOCOL": "SSL", "CLEW_KAFKA_SSL_CA_LOCATION": "no.pem"}, "Cannot load no.pem"),
        ({"CLEW_KAFKA_CONFIG": "no.conf"}, "Cannot read no.conf"),
    ],
)
def test_a_wrong_setting_says_what_to_set(environment, message):
    with pytest.raises(LogError, match=message):
        security_options(environment)


@pytest.mark.parametrize(
    ("line", "message"),
    [("sasl.pasword=hunter2", 'Did you mean "sasl.password"'), ("sasl.password: hunter2=", "Write NAME=VALUE")],
)
def test_a_wrong_line_is_named_without_its_password(tmp_path, line, message):
    (tmp_path / "kafka.conf").write_text(f"\n{line}\n")

    with pytest.raises(LogError, match=f"Line 2 .*{message}") as refusal:
        security_options({"CLEW_KAFKA_CONFIG": str(tmp_path / "kafka.conf")})

    assert "hunter2" not in str(refusal.value)


def make_identity(folder, name, password=None):
    """NAME.crt, a self-signed certificate for 127.0.0.1, and NAME.pem, the same with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    private = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    (folder / f"{name}.crt").write_bytes(certificate)
    (folder / f"{name}.pem").write_bytes(private + certificate)


def secured(folder):
    make_identity(folder, "broker")
    make_identity(folder, "client", b"key-password")
    login = "org.apache.kafka.common.security"
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "client.crt",
        "listener.name.client.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.client.plain.sasl.jaas.config": f'{login}.plain.PlainLoginModule required user_admin="pass";',
        "listener.name.client.scram-sha-512.sasl.jaas.config": f"{login}.scram.ScramLoginModule required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:admin;User:ANONYMOUS",
    }
    return own_cluster(protocol="SASL_SSL", settings=settings)


def add_user(admin, user, grants):
    """A SCRAM user whose password is that of the others."""
    admin.alter_user_scram_credentials([UserScramCredentialUpsertion(user, "SCRAM-SHA-512", "pass")])
    acls = [
        ACL(f"User:{user}", "*", ACLOperation[operation], ACLPermissionType.ALLOW, ResourcePattern(kind, name))
        for kind, name, operations in grants
        for operation in operations.split()
    ]
    admin.create_acls(acls)


@pytest.mark.kafka
@pytest.mark.timeout(400)
def test_a_secured_broker_serves_those_with_the_documented_rights_and_tells_the_rest_why(tmp_path, monkeypatch):
    (tmp_path / "kafka.conf").write_text(
        "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=admin\nsasl.password=pass\n"
        "ssl.ca.location=broker.crt\nssl.certificate.location=client.pem\nssl.key.password=key-password\n"
    )
    monkeypatch.setenv("CLEW_KAFKA_CONFIG", str(tmp_path / "kafka.conf"))

    def open_as(user, *, create=False, cluster="clew", **settings):
        with monkeypatch.context() as patch:
            for name, value in {"SASL_MECHANISM": "SCRAM-SHA-512", "SASL_USERNAME": user, **settings}.items():
                patch.setenv(f"CLEW_KAFKA_{name}", str(value))
            return closing(open_log(f"kafka://{kafka.address}/{cluster}", create=create))

    with secured(tmp_path) as kafka:
        with KafkaClientFactory([kafka.address]).admin() as admin:
            rights = "CREATE DESCRIBE_CONFIGS READ WRITE"
            topics = [(ResourceType.TOPIC, name, rights) for name in ("clew.events", "clew.files")]
            add_user(admin, "server", [*topics, (ResourceType.TRANSACTIONAL_ID, "clew.events", "WRITE")])
            add_user(admin, "auditor", [(ResourceType.TOPIC, "clew.events", "READ")])
            wait_until(lambda: "auditor" in admin.describe_user_scram_credentials())

        with open_as("server", create=True) as log:
            write(log, events(1, 3))
            put(log, "file", bytes(3_000_000))
            assert get(log, "file") == bytes(3_000_000)
        with open_as("auditor") as log:
            assert read_all(log) == values(events(1, 3))
            with pytest.raises(LogError, match="denied access"):
                log.fence()
        with pytest.raises(LogError, match="denied access"):
            open_as("auditor", cluster="other")
        for _ in range(10):  # The broker's answer races with its hang-up.
            with pytest.raises(LogError, match="refused the login"):
                open_as("auditor", SASL_PASSWORD="wrong")
        with pytest.raises(LogError, match="certificate verify failed"):
            open_as("auditor", SSL_CA_LOCATION=tmp_path / "client.crt")
