"""The end of a container's output. It is kept on the node and not in the log, so it has no past."""

import asyncio
import re
from typing import NamedTuple

from clew.adapters.api_contract.requests import ReadOutput
from clew.adapters.console import forms
from clew.adapters.console.page_context import PageContext
from clew.core.containers.reports import ContainerReport
from clew.core.errors import ClewError
from clew.core.nodes.protocol import Stream

TAIL_BYTES = 32 * 1024
_PATIENCE = 2.0
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class Output(NamedTuple):
    container: ContainerReport
    stream: Stream
    text: str = ""
    cut: bool = False
    problem: str = ""


async def tail(ctx: PageContext, containers: list[ContainerReport]) -> Output | None:
    """Of the container in the address, or else the first that runs, that failed, or that there is."""
    if not containers or ctx.is_recording:
        return None
    chosen = forms.text(ctx.http, "container")
    container = max(containers, key=lambda each: (each.container_id == chosen, not each.finish_time, _failed(each)))
    likeliest = Stream.STDERR if _failed(container) else Stream.STDOUT
    stream = Stream(forms.choice(ctx.http, "stream", (Stream.STDOUT, Stream.STDERR)) or likeliest)

    async def read(offset: int) -> tuple[bytes, int]:
        request = ReadOutput(container_id=container.container_id, stream=stream, offset=offset, limit=TAIL_BYTES)
        chunk = await ctx.service.call(request, ctx.caller)
        return chunk.data, chunk.size

    try:
        async with asyncio.timeout(_PATIENCE):
            data, size = await read(0)
            if size > TAIL_BYTES:
                data, _ = await read(size - TAIL_BYTES)
    except TimeoutError:
        return Output(container, stream, problem=f"{container.assigned_node}, which has the output, does not answer.")
    except ClewError as error:
        return Output(container, stream, problem=str(error))
    return Output(container, stream, _as_on_a_terminal(data), size > TAIL_BYTES)


def _failed(container: ContainerReport) -> bool:
    return (container.exit_status or 0) > 0


def _as_on_a_terminal(data: bytes) -> str:
    """Without colour codes, and with only the last state of a line that redraws itself."""
    lines = _COLOUR.sub("", data.decode(errors="replace")).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
