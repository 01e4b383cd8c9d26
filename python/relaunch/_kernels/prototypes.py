"""Find the functions that preprocessed C source defines."""

import re

# `# 12 "file" 1 3`, where the flag 3 marks a system header.
_LINE_MARKER = re.compile(r'^# \d+ "(?:[^"\\\n]|\\.)*"([ \d]*)$', re.MULTILINE)
_IGNORED = re.compile(r"""^[ \t]*#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""", re.MULTILINE)
_TOKEN = re.compile(r"\w+|\S")


def find(preprocessed: str) -> dict[str, str]:
    """The prototype of each `void` function defined outside system headers, by its name."""
    prototypes: dict[str, str] = {}
    aliases: dict[str, list[str]] = {}
    for declaration, has_body in _declarations(_TOKEN.findall(_own_text(preprocessed))):
        words = _without_attributes(declaration)
        if "(" not in words:
            if words[:1] == ["typedef"] and not has_body and words[-1].isidentifier():
                aliases[words[-1]] = _expand(words[1:-1], aliases)
            continue
        start = words.index("(")
        head = words[:start]
        if not has_body or "void" not in head[:-1] or "*" in head or "template" in head:
            continue
        # The address of a __global__ function is a stub's, and only its launcher can be called.
        if "global" in declaration[: declaration.index(head[-1])]:
            continue
        # If C++ overloads a name, only the extern "C" function can be exported under it.
        if head[-1] not in prototypes or "extern" in head:
            parameters = words[start : _closing(words, start) + 1]
            prototypes[head[-1]] = " ".join(["void", head[-1], *_expand(parameters, aliases)])
    return prototypes


def _own_text(preprocessed: str) -> str:
    parts = _LINE_MARKER.split(preprocessed)
    # A macro from a system header, such as `bool`, is marked as system text even in the user's
    # code. It is put on a line of its own, so it can be recognized and kept.
    own = [
        text
        for flags, text in zip(["", *parts[1::2]], parts[::2], strict=True)
        if "3" not in flags.split() or text.split() in (["_Bool"], ["__restrict"])
    ]
    return _IGNORED.sub(" ", "".join(own))


def _declarations(tokens: list[str]) -> list[tuple[list[str], bool]]:
    """What stands before each `;` or `{` at the top level, and whether a body follows."""
    found = []
    start = depth = 0
    linkage: list[str] = []
    for index, token in enumerate(tokens):
        if token == "{" and depth == 0 and tokens[start:index] == ["extern"]:
            linkage = ["extern"]
        elif token == "{":
            if depth == 0:
                found.append((linkage + tokens[start:index], True))
            depth += 1
        elif token == "}":
            linkage = linkage if depth else []
            depth = max(depth - 1, 0)
        elif token != ";":
            continue
        elif depth == 0:
            found.append((tokens[start:index], False))
        start = index + 1
    return found


def _closing(words: list[str], start: int) -> int:
    depth = 0
    for index in range(start, len(words)):
        depth += (words[index] == "(") - (words[index] == ")")
        if depth == 0:
            return index
    return len(words) - 1


def _without_attributes(words: list[str]) -> list[str]:
    kept = []
    index = 0
    while index < len(words):
        if words[index] == "__attribute__":
            index = _closing(words, index + 1)
        else:
            kept.append(words[index])
        index += 1
    return kept


def _expand(words: list[str], aliases: dict[str, list[str]]) -> list[str]:
    expanded: list[str] = []
    for word in words:
        meaning = aliases.get(word, [word])
        # In `const pointer p` it is p that is const, and not what it points to.
        if word in aliases and "*" in meaning and expanded[-1:] == ["const"]:
            expanded.pop()
        expanded += meaning
    return expanded
