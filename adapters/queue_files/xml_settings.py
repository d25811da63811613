"""Parses Hadoop's XML into settings that keep their line numbers, for error messages and notes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl, Locator

from defusedxml import DefusedXmlException
from defusedxml.sax import parseString
from msgspec import Struct

from clew.core.errors import QueueFileError
from clew.core.queues.validation import error_context, quoted

_Value = TypeVar("_Value")
MAX_NESTING = 64


class Element(Struct):
    """An XML element. A capacity file's property is also kept as one, with the property's name and value."""

    name: str
    line: int
    text: str = ""
    attributes: dict[str, str] = {}
    children: list[Element] = []

    @property
    def location(self) -> str:
        return f"line {self.line}: {quoted(self.name)[1:-1]}"


class SettingNotes:
    """Collects a note for each setting that Clew ignores or treats differently from Hadoop."""

    def __init__(self) -> None:
        self._lines: dict[str, int] = {}

    def add(self, element: Element, why: str) -> None:
        self._lines[f"{element.location}: {why}"] = element.line

    def in_file_order(self) -> tuple[str, ...]:
        return tuple(sorted(self._lines, key=self._lines.__getitem__))


class XmlSettings:
    """Looks up elements by name, and tracks which were read so that the rest can be reported as ignored.

    If a name is set twice, the last value wins.
    """

    def __init__(self, elements: Iterable[Element], notes: SettingNotes) -> None:
        self._notes = notes
        self._elements: dict[str, Element] = {}
        self._repeats: list[Element] = []
        self._read: set[str] = set()
        self.looked_up: set[str] = set()
        """Every name that was looked up, whether or not the file sets it."""
        for element in elements:
            if earlier := self._elements.get(element.name):
                self._repeats.append(earlier)
            self._elements[element.name] = element

    def names(self) -> list[str]:
        return list(self._elements)

    def find(self, *names: str) -> Element | None:
        """Return the element for the first of these names that is set, and mark it as read."""
        self.looked_up.update(names)
        element = next((self._elements[name] for name in names if name in self._elements), None)
        if element:
            self._read.add(element.name)
        return element

    def get(self, parse: Callable[[str], _Value], *names: str) -> _Value | None:
        if element := self.find(*names):
            with error_context(element.location):
                return parse(element.text)
        return None

    def note(self, why: str, *names: str) -> None:
        """Add a note about the first of these names that is set, if any is."""
        if element := self.find(*names):
            self._notes.add(element, why)

    def note_unread(self, why: Callable[[Element], str | None]) -> None:
        """Note each element that was overridden or never read. `why` gives the reason, or None for no note."""
        for element in [*self._repeats, *self._elements.values()]:
            last = self._elements[element.name]
            if element.name not in self._read:
                if reason := why(element):
                    self._notes.add(element, reason)
            elif element is not last:
                self._notes.add(element, f"It is set again on line {last.line}, and the last value wins.")


def parse_xml(data: bytes) -> Element:
    builder = _Builder()
    try:
        parseString(data, builder)
    except SAXParseException as error:
        raise QueueFileError(f"line {error.getLineNumber()}: the XML is malformed: {error.getMessage()}.") from None
    except DefusedXmlException:
        raise QueueFileError(
            f"line {builder.line}: XML entities and outside definitions are never expanded. Write the values in place."
        ) from None
    except QueueFileError:
        raise
    except (LookupError, ValueError) as error:
        raise QueueFileError(f"line 1: the XML cannot be decoded: {error}. Save the file as UTF-8.") from None
    return builder.document.children[0]


class _Builder(ContentHandler):
    """Builds the tree of elements. ElementTree is not used because it does not keep line numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.document = Element("", 0)
        self._open: list[tuple[Element, list[str]]] = [(self.document, [])]
        self._position = Locator()

    @property
    def line(self) -> int:
        return self._position.getLineNumber() or 1

    def setDocumentLocator(self, locator: Locator) -> None:
        self._position = locator

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        if name.endswith(":include"):
            raise QueueFileError(f"line {self.line}: <{name}> is not followed. Paste the other file's settings here.")
        if len(self._open) > MAX_NESTING:
            raise QueueFileError(f"line {self.line}: elements are nested more than {MAX_NESTING} deep.")
        element = Element(name, self.line, attributes=dict(attrs.items()))
        self._open[-1][0].children.append(element)
        self._open.append((element, []))

    def characters(self, content: str) -> None:
        self._open[-1][1].append(content)

    def endElement(self, name: str) -> None:
        element, pieces = self._open.pop()
        element.text = "".join(pieces)
