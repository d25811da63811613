"""TLS and SASL settings, with librdkafka's names. They come from CLEW_KAFKA_* and the file in CLEW_KAFKA_CONFIG."""

import re
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path

from clew.core.errors import LogError, suggestion

PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
SETTINGS = (
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
)


def security_options(environment: Mapping[str, str]) -> dict[str, object]:
    """The keyword arguments that give a kafka-python client these settings. A variable overrides the file."""
    file = environment.get("CLEW_KAFKA_CONFIG")
    settings = (_from_file(Path(file).expanduser()) if file else {}) | _from_variables(environment)
    protocol = _choice("security.protocol", settings.get("security.protocol", "PLAINTEXT"), PROTOCOLS)
    for name in settings:
        family = name.partition(".")[0].upper()
        if family != "SECURITY" and family not in protocol:
            raise LogError(
                f"The Kafka setting {name} has no effect while security.protocol is {protocol}. "
                f"Set security.protocol to {' or '.join(each for each in PROTOCOLS if family in each)}."
            )
    options: dict[str, object] = {"security_protocol": protocol}
    if "SSL" in protocol:
        options["ssl_context"] = _tls_context(settings)
    if "SASL" in protocol:
        for name in ("sasl.mechanism", "sasl.username", "sasl.password"):
            if name not in settings:
                raise LogError(f"{protocol} needs the Kafka setting {name}. Set it, or {_variable(name)}.")
        options["sasl_mechanism"] = _choice("sasl.mechanism", settings["sasl.mechanism"], MECHANISMS)
        options["sasl_plain_username"] = settings["sasl.username"]
        options["sasl_plain_password"] = settings["sasl.password"]
    return options


def _variable(name: str) -> str:
    return f"CLEW_KAFKA_{name.upper().replace('.', '_')}"


def _from_variables(environment: Mapping[str, str]) -> dict[str, str]:
    names = {_variable(name): name for name in SETTINGS}
    for variable in environment:
        # Other CLEW_KAFKA_ variables are not ours: Kubernetes sets some for a service called clew-kafka.
        if variable.startswith(("CLEW_KAFKA_SECURITY", "CLEW_KAFKA_SASL", "CLEW_KAFKA_SSL")) and variable not in names:
            raise LogError(f"{variable} is not a Kafka setting that Clew knows.{suggestion(variable, names)}")
    return {name: environment[variable] for variable, name in names.items() if environment.get(variable)}


def _from_file(path: Path) -> dict[str, str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise LogError(f"Cannot read {path}, which CLEW_KAFKA_CONFIG names, as UTF-8 text: {error}.") from error
    settings = {}
    for number, line in enumerate(text.split("\n"), 1):
        name, equals, value = (part.strip() for part in line.partition("="))
        if not line.strip() or name.startswith("#"):
            continue
        if not equals or not re.fullmatch(r"[\w.]+", name):  # The line is not quoted, as it may hold a password.
            raise LogError(f"Line {number} of {path} is not a setting. Write NAME=VALUE.")
        if name not in SETTINGS:
            hint = suggestion(name, SETTINGS) or f" It knows {', '.join(SETTINGS)}."
            raise LogError(f'Line {number} of {path}: "{name}" is not a Kafka setting that Clew knows.{hint}')
        if value:
            settings[name] = str(path.parent / Path(value).expanduser()) if name.endswith(".location") else value
    return settings


def _choice(name: str, value: str, choices: Sequence[str]) -> str:
    if value.upper() not in choices:
        raise LogError(f'The Kafka setting {name} cannot be "{value}". Choose one of {", ".join(choices)}.')
    return value.upper()


def _tls_context(settings: Mapping[str, str]) -> ssl.SSLContext:
    authority, certificate = settings.get("ssl.ca.location"), settings.get("ssl.certificate.location")
    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError as error:
        raise LogError(f"Cannot load {authority} (ssl.ca.location) as PEM certificates: {error}.") from error
    if certificate:
        try:
            # Without a password, even an empty one, OpenSSL would ask for it on the terminal.
            context.load_cert_chain(certificate, settings.get("ssl.key.location"), settings.get("ssl.key.password", ""))
        except OSError as error:
            raise LogError(
                f"Cannot load {certificate} (ssl.certificate.location) and its key as PEM: {error}. "
                "Check ssl.key.location and ssl.key.password."
            ) from error
    return context
