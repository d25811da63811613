"""Process setup for the commands that run until stopped: logging, garbage collection and signals."""

import json
import logging
import signal
import sys
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

from typer import Option

from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.bootstrap import gc_tuning


class LogFormat(StrEnum):
    LOGFMT = "logfmt"
    JSON = "json"


LogFormatOption = Annotated[LogFormat, Option("--log-format", help="The format of the messages on standard error.")]


def set_up_process(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_StructuredFormatter(log_format))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # The Kafka client logs every retry. Its real failures reach Clew as exceptions.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    gc_tuning.take_over_collection()
    # Hand over the GIL often, so that the commit thread does not wait long behind the deciding thread.
    sys.setswitchinterval(0.0005)


def stop_on_signals(stop: Callable[[], None]) -> None:
    """Call `stop` on SIGINT or SIGTERM. A second one kills the process at once, which is also safe."""

    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


class _StructuredFormatter(logging.Formatter):
    def __init__(self, log_format: LogFormat) -> None:
        super().__init__()
        self._format = log_format

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": str(AsOf(time=int(record.created * 1000))),
            "level": record.levelname.lower(),
            "part": record.name.removeprefix("clew.adapters.").partition(".")[0],
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._format is LogFormat.JSON:
            return json.dumps(fields)
        quoted = ("message", "traceback")
        return " ".join(f"{name}={json.dumps(text) if name in quoted else text}" for name, text in fields.items())
