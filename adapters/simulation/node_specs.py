"""Parses the `--nodes` of a simulation, such as `100x1core` or `4x16cores,64G,2gpus,label=fast`."""

import re
from collections.abc import Iterable

from clew.core import resources
from clew.core.errors import InvalidRequestError
from clew.core.nodes.protocol import NodeDescription
from clew.core.queues.validation import quoted
from clew.core.resources import GPUS, MEMORY, VCORES, Resource
from clew.core.values import limits
from clew.core.values.units import parse_size

MAX_NODES = 100_000
_GROUP = re.compile(r"(?:^|[,+ ])\s*(\d{1,9})\s*[xX\u00d7*]\s*", re.ASCII)
_PART = re.compile(r"\s*(?:label=(?P<label>[^\s,+]+)|(?P<number>[\d.]{1,15})\s*(?P<unit>[A-Za-z]*))[\s,+:]*", re.ASCII)
_UNITS = {"": VCORES, "c": VCORES, "core": VCORES, "vcore": VCORES, "cpu": VCORES, "gpu": GPUS}


def parse_nodes(texts: Iterable[str]) -> list[NodeDescription]:
    """A node's memory is 0 if it is not given."""
    groups: list[tuple[int, Resource, tuple[str, ...]]] = []
    for text in texts:
        before, *pieces = _GROUP.split(text)
        if before.strip() or not pieces:
            raise _syntax_error(text)
        groups += [(int(count), *_shape(shape, text)) for count, shape in zip(pieces[::2], pieces[1::2], strict=True)]
    limits.require_range(sum(count for count, _, _ in groups), "The number of nodes", 1, MAX_NODES)
    if len({bool(size.memory_mb) for _, size, _ in groups}) > 1:
        raise InvalidRequestError("Give the memory of all the nodes, or of none.")
    shapes = [(size, labels) for count, size, labels in groups for _ in range(count)]
    names = (f"node{number:0{len(str(len(shapes)))}}" for number in range(1, len(shapes) + 1))
    return [
        NodeDescription(name=name, instance="", host=name, capacity=size, labels=labels)
        for name, (size, labels) in zip(names, shapes, strict=True)
    ]


def _shape(shape: str, text: str) -> tuple[Resource, tuple[str, ...]]:
    amounts, labels = dict[str, int](), []
    for part in _PART.finditer(shape):
        if part["label"]:
            limits.require_word(part["label"], "A label")
            labels.append(part["label"])
            continue
        name = _UNITS.get(part["unit"].lower().removesuffix("s"), MEMORY)
        if name in amounts or (name != MEMORY and not part["number"].isdigit()):
            raise _syntax_error(text)
        amounts[name] = parse_size(part["number"] + part["unit"]) if name == MEMORY else int(part["number"])
    if _PART.sub("", shape) or not amounts.get(VCORES):
        raise _syntax_error(text)
    size = Resource.of(amounts)
    resources.require_valid(size, "A node")
    return size, tuple(labels)


def _syntax_error(text: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{quoted(text)} does not describe nodes. Give their number and cores, and optionally more, as in "
        "100x1core or 4x16cores,64G,2gpus,label=fast."
    )
