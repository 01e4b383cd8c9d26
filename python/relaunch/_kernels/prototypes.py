"""The prototypes of a library's functions, from the compiler's own debugging information.

The source is never parsed here, so a macro, an alias or a compiler's option cannot be misread.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from . import dwarf
from .dwarf import Entry

# DWARF's tags, attributes and encodings.
_ARRAY, _ENUM, _PARAMETER, _ELLIPSIS, _CONST = 0x01, 0x04, 0x05, 0x18, 0x26
_FUNCTION, _NAMESPACE, _FUNCTION_TYPE = 0x2E, 0x39, 0x15
_POINTERS = (0x0F, 0x10, 0x42)  # C++ passes a reference as it does a pointer.
_STRUCTS = (0x02, 0x13, 0x17)
_ALIASES = (0x16, _CONST, 0x35, 0x37, 0x47)  # typedef, const, volatile, restrict and _Atomic
_NAME, _SIZE, _LANGUAGE, _PROTOTYPED, _ORIGIN, _CONVENTION = 0x03, 0x0B, 0x13, 0x27, 0x31, 0x36
_DECLARATION, _ENCODING, _SPECIFICATION, _TYPE, _LINKAGE_NAME = 0x3C, 0x3E, 0x47, 0x49, 0x6E
_LINE, _EXTERNAL, _VECTOR = 0x3B, 0x3F, 0x2107
_C_LANGUAGES = (0x01, 0x02, 0x0C, 0x1D)
_BOOLEAN, _COMPLEX, _FLOAT, _SIGNED, _UNSIGNED = (2,), (3,), (4,), (5, 6), (7, 8, 16)

# Each is what the core's parser reads for an encoding and a size in bytes.
_NUMBERS = {
    (encoding, size): name
    for encodings, size, name in [
        (_BOOLEAN, 1, "bool"),
        (_FLOAT, 4, "float"),
        (_FLOAT, 8, "double"),
        (_COMPLEX, 8, "float complex"),
        (_COMPLEX, 16, "double complex"),
        *((_SIGNED, size, f"int{8 * size}_t") for size in (1, 2, 4, 8)),
        *((_UNSIGNED, size, f"uint{8 * size}_t") for size in (1, 2, 4, 8)),
    ]
    for encoding in encodings
}
_STD_COMPLEX = {"complex<float>": "float complex", "complex<double>": "double complex"}
# nvcc makes a host function with the name of each __global__ function, which calls this stub.
_DEVICE_STUB = re.compile(r"__device_stub__Z(\d+)(\w+)")
# The core would take a parameter of one of these names for a part of its type.
_RESERVED = re.compile(r"complex|imaginary|restrict|bool|std|\w*_t|_[A-Z_]\w*")


class Prototype(NamedTuple):
    text: str
    struct_sizes: tuple[int, ...] = ()  # of what each parameter points to, if that is a struct
    problem: str | None = None  # why the function cannot be a kernel


class _Unsupported(Exception):
    pass


def find(library: bytes) -> dict[str, Prototype]:
    """The prototype of each `void` function that the library defines, by its name."""
    reader = _Reader(dwarf.read(library))
    found: dict[str, Prototype] = {}
    mangled: dict[str, Prototype] = {}
    device_functions = set()
    for entry in sorted(reader.entries.values(), key=lambda each: each.attributes.get(_LINE, 0)):
        own = entry.attributes
        if entry.tag != _FUNCTION or _DECLARATION in own or _ORIGIN in own:
            continue
        declared = reader.entries[own[_SPECIFICATION]].attributes if _SPECIFICATION in own else {}
        attributes = {**declared, **own}
        name = attributes.get(_NAME, "")
        if stub := _DEVICE_STUB.match(name):
            device_functions.add(stub[2][: int(stub[1])])
        if not name.isidentifier() or reader.resolve(attributes)[0]:
            continue
        symbol = attributes.get(_LINKAGE_NAME, name)
        if symbol.startswith("_Z"):
            mangled[name] = Prototype(name, problem='it is not extern "C"')
        elif symbol not in found or _EXTERNAL in attributes:
            found[symbol] = reader.prototype(symbol, entry)
    # A launcher may share its name with a __global__ function that is not extern "C".
    for name in device_functions - mangled.keys():
        found.pop(name, None)
    return {**found, **{name: each for name, each in mangled.items() if name not in found}}


class _Reader:
    def __init__(self, entries: dict[int, Entry]) -> None:
        self.entries = entries

    def resolve(
        self, attributes: dict[int, int], arrays: bool = False
    ) -> tuple[Entry | None, bool]:
        """The type behind its aliases, or None for void, and whether it is const."""
        is_const = False
        while _TYPE in attributes:
            kind = self.entries[attributes[_TYPE]]
            attributes = kind.attributes
            is_array = arrays and kind.tag == _ARRAY and _VECTOR not in attributes
            if kind.tag not in _ALIASES and not is_array:
                return kind, is_const
            is_const |= kind.tag == _CONST
        return None, is_const

    def prototype(self, name: str, function: Entry) -> Prototype:
        parameters = [child for child in function.children if child.tag == _PARAMETER]
        try:
            _check_convention(function, parameters)
            read = [self._parameter(i + 1, each) for i, each in enumerate(parameters)]
        except _Unsupported as error:
            return Prototype(name, problem=str(error))
        text = ", ".join(text for text, _ in read) or "void"
        return Prototype(f"void {name}({text})", tuple(size for _, size in read))

    def _parameter(self, position: int, parameter: Entry) -> tuple[str, int]:
        name = parameter.attributes.get(_NAME, "")
        kind, _ = self.resolve(parameter.attributes)
        assert kind is not None
        try:
            text, size = self._pointer(kind) if kind.tag in _POINTERS else (self._number(kind), 0)
        except _Unsupported as error:
            which = f"parameter {position} ({name})" if name else f"parameter {position}"
            raise _Unsupported(f"its {which} {error}") from None
        name = _identifier(f"{name.lstrip('_')}_" if _RESERVED.fullmatch(name) else name)
        return f"{text}{'' if text[-1] == '*' else ' '}{name}".strip(), size

    def _pointer(self, pointer: Entry) -> tuple[str, int]:
        kind, is_const = self.resolve(pointer.attributes, arrays=True)
        size = 0
        if kind is None:
            text = "void"
        elif kind.tag in _POINTERS:
            raise _Unsupported("is a pointer to a pointer")
        elif kind.tag in _STRUCTS and not _complex_name(kind):
            text, size = f"struct {_tag(kind)}", kind.attributes.get(_SIZE, 0)
        elif kind.tag == _ENUM and kind.attributes.get(_SIZE) == 4:
            text = f"enum {_tag(kind)}"
        else:
            text = self._number(kind)
            # Either sign of byte can be given for plain char.
            text = "char" if kind.attributes.get(_NAME) == "char" else text
        return f"{'const ' * is_const}{text} *", size

    def _number(self, kind: Entry) -> str:
        if kind.tag == _ENUM:
            kind = self.resolve(kind.attributes)[0] or kind
        attributes = kind.attributes
        if kind.tag in _STRUCTS:
            if name := _complex_name(kind):
                return name
            raise _Unsupported("is a struct, which a kernel takes only by pointer")
        if name := _NUMBERS.get((attributes.get(_ENCODING, 0), attributes.get(_SIZE, 0))):
            return name
        unnamed = {_ARRAY: "a vector", _FUNCTION_TYPE: "a function"}.get(kind.tag, "unknown")
        raise _Unsupported(f"has a type that kernels do not take: {attributes.get(_NAME, unnamed)}")


def _check_convention(function: Entry, parameters: list[Entry]) -> None:
    unit = function
    while unit.parent:
        unit = unit.parent
    is_c = unit.attributes.get(_LANGUAGE) in _C_LANGUAGES
    if is_c and parameters and _PROTOTYPED not in function.attributes:
        raise _Unsupported("it is defined in the old style, without a prototype")
    if parameters and any(child.tag == _ELLIPSIS for child in function.children):
        raise _Unsupported("it takes a variable number of arguments")
    if function.attributes.get(_CONVENTION, 1) != 1:
        raise _Unsupported("it has another calling convention than C's")


def _complex_name(struct: Entry) -> str | None:
    """std::complex is laid out, and passed, as C's complex numbers are."""
    scope = struct.parent
    while scope and scope.tag == _NAMESPACE:
        if scope.attributes.get(_NAME) == "std":
            return _STD_COMPLEX.get(struct.attributes.get(_NAME, ""))
        scope = scope.parent
    return None


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII)


def _tag(kind: Entry) -> str:
    return _identifier(kind.attributes.get(_NAME, "unnamed"))
