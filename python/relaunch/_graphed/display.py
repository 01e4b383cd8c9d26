"""A cache in a notebook: its statistics as a table, and its graphs as pictures."""

from __future__ import annotations

import collections
import html
import re
from collections.abc import Mapping

_MAX_GRAPHS, _MAX_LAUNCHES, _MAX_LETTERS = 4, 48, 26
_WIDTH, _HEIGHT, _GAP = 200, 22, 14

_NODE = re.compile(
    r'^ *g\d+_(\d+) \[label="(.*)"(, style=dashed)?(?:, shape=\w+)?\];$', re.MULTILINE
)
_EDGE = re.compile(r"^ *g\d+_(\d+) -> g\d+_(\d+)(?: \[label=no\])?;$", re.MULTILINE)


def _box(x: int, y: int, label: str, dashed: bool) -> str:
    name = re.sub(r"\\(.)", r"\1", label).replace("&amp;", "&")
    short = name if len(name) <= _MAX_LETTERS else name[: _MAX_LETTERS - 1] + "…"
    return (
        f'<g><title>{html.escape(name)}</title><rect x="{x}" y="{y}" width="{_WIDTH}" '
        f'height="{_HEIGHT}" rx="4" fill="none" stroke="currentColor" '
        f'stroke-dasharray="{4 if dashed else 0}"/><text x="{x + _WIDTH // 2}" y="{y + 15}" '
        f'text-anchor="middle" fill="currentColor">{html.escape(short)}</text></g>'
    )


def _edge(before: tuple[int, int], after: tuple[int, int]) -> str:
    """One that skips rows goes round the right of the boxes, and one that leads back, the left."""
    (x1, y1), (x2, y2) = before, after
    if y2 - y1 == _HEIGHT + _GAP:
        return (
            f'<line x1="{x1 + _WIDTH // 2}" y1="{y1 + _HEIGHT}" x2="{x2 + _WIDTH // 2}" y2="{y2}" '
            'stroke="currentColor"/>'
        )
    side, bulge = (_WIDTH, _GAP) if y2 > y1 else (0, -_GAP)
    x1, x2, y1, y2 = x1 + side, x2 + side, y1 + _HEIGHT // 2, y2 + _HEIGHT // 2
    return (
        f'<path d="M{x1} {y1} C{x1 + bulge} {y1} {x2 + bulge} {y2} {x2} {y2}" fill="none" '
        'stroke="currentColor"/>'
    )


def _picture(cluster: str) -> str:
    nodes = _NODE.findall(cluster)
    shown = min(len(nodes), _MAX_LAUNCHES)
    edges = sorted((int(a), int(b)) for a, b in _EDGE.findall(cluster))
    edges = [edge for edge in edges if max(edge) < shown]
    rows = [0] * shown
    for before, after in edges:
        if before < after:  # Otherwise it leads back to the start of a loop.
            rows[after] = max(rows[after], rows[before] + 1)
    filled: collections.Counter[int] = collections.Counter()
    corners = []
    for row in rows:
        corners.append((_GAP + filled[row] * (_WIDTH + _GAP), 1 + row * (_HEIGHT + _GAP)))
        filled[row] += 1
    shapes = [_edge(corners[a], corners[b]) for a, b in edges]
    shapes += [
        _box(x, y, label, bool(dashed))
        for (x, y), (_, label, dashed) in zip(corners, nodes, strict=False)
    ]
    width = _GAP + max(filled.values(), default=0) * (_WIDTH + _GAP)
    caption = f"{len(nodes)} launches" + (f", {shown} shown" if shown < len(nodes) else "")
    return (
        f'<figure style="margin:0"><figcaption>{caption}</figcaption>'
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" '
        f'height="{len(filled) * (_HEIGHT + _GAP)}" font-family="monospace" font-size="12">'
        f"{''.join(shapes)}</svg></figure>"
    )


def as_html(name: str, stats: Mapping[str, object], dot: str) -> str:
    heads = "".join(f"<th>{field}</th>" for field in stats)
    cells = "".join(f"<td>{value}</td>" for value in stats.values())
    clusters = dot.split("\n  subgraph ")[1:]
    more = f"<p>and {len(clusters) - _MAX_GRAPHS} more</p>" if len(clusters) > _MAX_GRAPHS else ""
    return (
        f"<div><table><caption>{html.escape(name)}</caption><tr>{heads}</tr><tr>{cells}</tr>"
        f'</table><div style="display:flex;gap:1em">'
        f"{''.join(map(_picture, clusters[:_MAX_GRAPHS]))}{more}</div></div>"
    )
