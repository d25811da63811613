"""`clew publish`: writes the cluster's reports and transitions to Kafka topics."""

import os
import threading
from typing import Annotated

from prometheus_client import CollectorRegistry, start_http_server
from typer import Option

from clew.adapters.cli import daemon
from clew.adapters.home import Home
from clew.adapters.publisher.metrics import register_metrics
from clew.adapters.publisher.publisher import Publisher
from clew.adapters.publisher.settings import PublishFormat, PublishSettings
from clew.core.errors import InvalidRequestError
from clew.core.values.units import parse_duration

_STOP_SECONDS = 3


def publish(
    log: Annotated[
        str | None,
        Option(metavar="URL", envvar="CLEW_LOG", help="The log to follow. By default, that of this machine's server."),
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="URL", help="kafka://HOST:PORT/PREFIX. By default, the log's own brokers and name."),
    ] = None,
    value_format: Annotated[
        PublishFormat,
        Option("--format", help="Avro's single-object encoding, plain JSON, or Confluent's framing of Avro."),
    ] = PublishFormat.AVRO,
    registry: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="The schema registry for `--format confluent`. For a login, set CLEW_REGISTRY_USERNAME and "
            "CLEW_REGISTRY_PASSWORD.",
        ),
    ] = None,
    keep_finished: Annotated[
        str | None,
        Option(metavar="DURATION", help="Delete the reports of finished work after this long. By default, never."),
    ] = None,
    metrics_port: Annotated[
        int | None, Option(metavar="N", min=1, max=65_535, help="Serve the position and the lag to Prometheus here.")
    ] = None,
    metrics_host: Annotated[str, Option(metavar="ADDRESS", help="The address to serve the metrics on.")] = "127.0.0.1",
    log_format: daemon.LogFormatOption = daemon.LogFormat.LOGFMT,
) -> None:
    """Follow a log, and write topics that any Kafka tool can read. It runs until it is stopped.

    PREFIX.applications, .containers, .nodes, .queues, .reservations and .schedules hold the latest report of each id.
    PREFIX.transitions has a record for each change of state. Reading these topics bypasses Clew's ACLs.
    """
    if registry and value_format is not PublishFormat.CONFLUENT:
        raise InvalidRequestError(f"--registry has no effect on the format `{value_format}`. Add --format confluent.")
    keep_ms = None if keep_finished is None else parse_duration(keep_finished)
    settings = PublishSettings(to=to, format=value_format, registry=registry, keep_finished_ms=keep_ms)
    home = Home()
    publisher = Publisher(log or home.last_log, settings, home.caches)
    daemon.set_up_process(log_format)
    if metrics_port:
        metrics = CollectorRegistry()
        register_metrics(metrics, lambda: publisher.status)
        start_http_server(metrics_port, metrics_host, metrics)
    daemon.stop_on_signals(lambda: _stop(publisher))
    publisher.run()


def _stop(publisher: Publisher) -> None:
    """It may be in a long replay, or waiting for a silent broker. Ending the process is safe at any moment."""
    cutoff = threading.Timer(_STOP_SECONDS, os._exit, [0])
    cutoff.daemon = True
    cutoff.start()
    publisher.stop()
