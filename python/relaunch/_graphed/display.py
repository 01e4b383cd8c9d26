"""A cache in a notebook: its statistics as a table, and its graphs as pictures."""

from __future__ import annotations

import collections
import html
import re
from collections.abc import Mapping

_MAX_GRAPHS, _MAX_LAUNCHES, _MAX_LETTERS = 4, 48, 26
_WIDTH, _HEIGHT, _GAP = 200, 22, 14

_NODE = re.compile(r'^ *g\d+_(\d+) \[label="(.*)"(, style=dashed)?\];$', re.MULTILINE)
_EDGE = re.compile(r"^ *g\d+_(\d+) -> g\d+_(\d+);$", re.MULTILINE)


def _box(x: int, y: int, label: str, dashed: bool) -> str:
    name = re.sub(r"\\(.)", r"\1", label).replace("&amp;", "&")
    short = name if len(name) <= _MAX_LETTERS else name[: _MAX_LETTERS - 1] + "…"
    return (
        f'<g><title>{html.escape(name)}</title><rect x="{x}" y="{y}" width="{_WIDTH}" '
        f'height="{_HEIGHT}" rx="4" fill="none" stroke="currentColor" '
        f'stroke-dasharray="{4 if dashed else 0}"/><text x="{x + _WIDTH // 2}" y="{y + 15}" '
        f'text-anchor="middle" fill="currentColor">{html.escape(short)}</text></g>'
    )


def _picture(cluster: str) -> str:
    nodes = _NODE.findall(cluster)
    shown = min(len(nodes), _MAX_LAUNCHES)
    edges = sorted((int(a), int(b)) for a, b in _EDGE.findall(cluster))
    edges = [edge for edge in edges if max(edge) < shown]
    rows = [0] * shown
    for before, after in edges:
        rows[after] = max(rows[after], rows[before] + 1)
    filled: collections.Counter[int] = collections.Counter()
    corners = []
    for row in rows:
        corners.append((1 + filled[row] * (_WIDTH + _GAP), 1 + row * (_HEIGHT + _GAP)))
        filled[row] += 1
    shapes = [
        f'<line x1="{corners[a][0] + _WIDTH // 2}" y1="{corners[a][1] + _HEIGHT}" '
        f'x2="{corners[b][0] + _WIDTH // 2}" y2="{corners[b][1]}" stroke="currentColor"/>'
        for a, b in edges
    ]
    shapes += [
        _box(x, y, label, bool(dashed))
        for (x, y), (_, label, dashed) in zip(corners, nodes, strict=False)
    ]
    width = max(filled.values(), default=0) * (_WIDTH + _GAP)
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
