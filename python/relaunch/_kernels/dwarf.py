"""Reads the tree of DWARF 4 debugging information in a 64-bit, little-endian ELF library."""

from __future__ import annotations

import struct
import zlib
from typing import Any, NamedTuple


class Entry(NamedTuple):
    tag: int
    attributes: dict[int, Any]  # A reference is the key of another entry.
    parent: Entry | None
    children: list[Entry]


class _Abbreviation(NamedTuple):
    tag: int
    has_children: bool
    fields: list[tuple[int, int]]  # an attribute and its form


_COMPRESSED = 0x800

# The forms of attributes, by how they are stored.
_STRING, _SIGNED, _STRING_OFFSET, _UNSIGNED, _LOCAL_REFERENCE, _PRESENT = 8, 13, 14, 15, 21, 25
_WIDTHS = {1: 8, 5: 2, 6: 4, 7: 8, 11: 1, 12: 1, 14: 4, 16: 4, 23: 4, 32: 8}
_REFERENCE_WIDTHS = {17: 1, 18: 2, 19: 4, 20: 8}
_BLOCK_LENGTH_WIDTHS = {3: 2, 4: 4, 9: 0, 10: 1, 24: 0}


class _Cursor:
    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at = data, at

    def number(self, width: int = 0) -> int:
        """A number of `width` bytes or, with no width, one in unsigned LEB128."""
        data, at = self.data, self.at
        if width:
            self.at += width
            return int.from_bytes(data[at : at + width], "little")
        value = shift = 0
        while data[at] & 0x80:
            value |= (data[at] & 0x7F) << shift
            at, shift = at + 1, shift + 7
        self.at = at + 1
        return value | data[at] << shift

    def string(self) -> str:
        start, end = self.at, self.data.index(0, self.at)
        self.at = end + 1
        return self.data[start:end].decode(errors="replace")


def read(library: bytes) -> dict[int, Entry]:
    """The entries of every unit of version 4, by their offsets. Raises ValueError if it cannot."""
    try:
        sections = _sections(library)
        info, entries = sections[".debug_info"], dict[int, Entry]()
        start = 0
        while start < len(info):
            length, version, table = struct.unpack_from("<IHI", info, start)
            end = start + 4 + length
            # A unit of another version comes from an object file that was only linked in.
            if version == 4:
                abbreviations = _abbreviations(_Cursor(sections[".debug_abbrev"], table))
                _read_unit(sections, start, end, abbreviations, entries)
            start = end
    except (LookupError, OverflowError, struct.error, zlib.error) as error:
        raise ValueError(f"its DWARF is missing or damaged ({error!r})") from None
    return entries


def _sections(library: bytes) -> dict[str, bytes]:
    if library[:6] != b"\x7fELF\x02\x01":
        raise ValueError("it is not 64-bit, little-endian ELF")
    table, size, count, names_index = struct.unpack_from("<Q10xHHH", library, 40)
    headers = [struct.unpack_from("<I4xQ8xQQ", library, table + i * size) for i in range(count)]
    sections = {}
    for name_offset, flags, offset, length in headers:
        name = _Cursor(library, headers[names_index][2] + name_offset).string()
        if name in (".debug_info", ".debug_abbrev", ".debug_str"):
            data = library[offset : offset + length]
            sections[name] = zlib.decompress(data[24:]) if flags & _COMPRESSED else data
    return sections


def _abbreviations(cursor: _Cursor) -> dict[int, _Abbreviation]:
    found = {}
    while code := cursor.number():
        tag, has_children = cursor.number(), bool(cursor.number(1))
        fields = list(iter(lambda: (cursor.number(), cursor.number()), (0, 0)))
        found[code] = _Abbreviation(tag, has_children, fields)
    return found


def _read_unit(
    sections: dict[str, bytes],
    start: int,
    end: int,
    abbreviations: dict[int, _Abbreviation],
    entries: dict[int, Entry],
) -> None:
    cursor, strings = _Cursor(sections[".debug_info"], start + 11), sections.get(".debug_str", b"")
    parent: Entry | None = None
    while (offset := cursor.at) < end:
        code = cursor.number()
        if not code:
            parent = parent and parent.parent
            continue
        tag, has_children, fields = abbreviations[code]
        attributes = {name: _value(cursor, form, start, strings) for name, form in fields}
        entry = entries[offset] = Entry(tag, attributes, parent, [])
        if parent:
            parent.children.append(entry)
        if has_children:
            parent = entry


def _value(cursor: _Cursor, form: int, unit: int, strings: bytes) -> Any:
    """Blocks and signed numbers are only skipped, since no type is described by them."""
    if form in _WIDTHS:
        number = cursor.number(_WIDTHS[form])
        return _Cursor(strings, number).string() if form == _STRING_OFFSET else number
    if form in _REFERENCE_WIDTHS or form == _LOCAL_REFERENCE:
        return unit + cursor.number(_REFERENCE_WIDTHS.get(form, 0))
    if form == _PRESENT:
        return True
    if form == _STRING:
        return cursor.string()
    if form in (_SIGNED, _UNSIGNED):
        number = cursor.number()
        return number if form == _UNSIGNED else None
    length = cursor.number(_BLOCK_LENGTH_WIDTHS[form])
    cursor.at += length
    return None
