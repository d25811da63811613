"""Sets of small numbers, as bytes with one bit for each. A set ends at its largest member, so an empty one is empty."""

from collections.abc import Iterable

BitSet = bytes


def has(bits: BitSet, number: int) -> bool:
    return number >> 3 < len(bits) and bool(bits[number >> 3] >> (number & 7) & 1)


def count(bits: BitSet) -> int:
    return to_mask(bits).bit_count() if bits else 0


def adding(bits: BitSet, number: int) -> BitSet:
    at = number >> 3
    bits = bits.ljust(at + 1, b"\0")
    return bits[:at] + bytes([bits[at] | 1 << (number & 7)]) + bits[at + 1 :]


def removing(bits: BitSet, number: int) -> BitSet:
    return from_mask(to_mask(bits) & ~(1 << number))


def first_absent(bits: BitSet, start: int) -> int:
    """The lowest number from `start` up that is not in the set."""
    rest = to_mask(bits) >> start
    return start + (~rest & (rest + 1)).bit_length() - 1


def mask_of(numbers: Iterable[int]) -> int:
    bits = bytearray()
    for number in numbers:
        bits += bytes(max(0, (number >> 3) + 1 - len(bits)))
        bits[number >> 3] |= 1 << (number & 7)
    return to_mask(bytes(bits))


def to_mask(bits: BitSet) -> int:
    return int.from_bytes(bits, "little")


def from_mask(mask: int) -> BitSet:
    return mask.to_bytes((mask.bit_length() + 7) // 8, "little")
