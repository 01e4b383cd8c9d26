"""Reads a library's exported symbols, and turns a release's headers into checks of later ones."""

import re
import subprocess

STRUCT = re.compile(r"typedef struct \{(.*?)\n\} (\w+);", re.DOTALL)
PRELUDE = """
#include <relaunch/relaunch.h>
#define HOLDS(condition, what) _Static_assert(condition, what " has changed");
#define FIELD_TYPE(type, field) __typeof__(&((type *)0)->field)
#define SAME_FIELD(type, field)                                                  \\
  HOLDS(offsetof(type, field) == offsetof(released_##type, field) &&             \\
            __builtin_types_compatible_p(FIELD_TYPE(type, field),                \\
                                         FIELD_TYPE(released_##type, field)),    \\
        #type "." #field)
"""


def public_symbols(library):
    """Each is a name and its version, such as rln_version@RELAUNCH_0."""
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return sorted(name.replace("@@", "@") for name in re.findall(r"\brln_\S+", table))


def _fields(body):
    """The paths of a struct's fields. A member of the union `as` is, for example, `as.integer`."""
    if union := re.search(r"union \{(.*?)\} (\w+);", body, re.DOTALL):
        members = [f"{union[2]}.{member}" for member in _fields(union[1])]
        return _fields(body.replace(union[0], "")) + members
    body = re.sub(r"\(\*(\w+)\)\([^)]*\)", r"\1", body)  # A function pointer becomes its name.
    return re.findall(r"(\w+)(?:\[\w+\])?[,;]", body)


def _struct_checks(body, name):
    fields = _fields(body)
    comparison = ">=" if fields[0] == "struct_size" else "=="
    yield f"typedef struct {{{body}}} released_{name};"
    yield f'HOLDS(sizeof({name}) {comparison} sizeof(released_{name}), "the size of {name}")'
    yield f'HOLDS(_Alignof({name}) == _Alignof(released_{name}), "the alignment of {name}")'
    yield from (f"SAME_FIELD({name}, {field})" for field in fields)


def compatibility_checks(released_headers):
    """C that compiles only against headers that keep the released types, values and functions."""
    text = "".join(path.read_text() for path in sorted(released_headers.glob("relaunch/*.h")))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    lines = [PRELUDE]
    for body, name in STRUCT.findall(text):
        lines += _struct_checks(body, name)
    for name, value in re.findall(r"\b(RLN_\w+) = ([^,}\n]+)", text):
        lines.append(f'HOLDS({name} == ({value}), "{name}")')
    # C allows a second declaration of a type or a function only if it agrees with the first. Each
    # name is used first, since a declaration alone would supply one that has gone.
    for declaration in re.findall(r"^(?:typedef|RLN_API) [^;]*;", STRUCT.sub("", text), re.M):
        name = re.search(r"(rln_\w+)(?:\)?\(|;)", declaration)[1]
        lines += [f"typedef __typeof__({name}) *uses_{name};", declaration]
    return "\n".join(lines) + "\n"
