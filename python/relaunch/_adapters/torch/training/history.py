"""Walks the part of autograd's graph that one run has made."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import torch

Edge = tuple[Any, int]  # A node, and one of its inputs.

AccumulateGrad = torch._C._functions.AccumulateGrad


class History(NamedTuple):
    """Where one tensor came from. The dicts are by id, and keep their objects' ids in use."""

    nodes: dict[int, Any]  # The run made these.
    leaves: dict[int, Any]
    reaches_older: bool  # Whether it leads to an earlier operation, other than an argument's.


def history_of(tensor: Any, first_node: int, arguments: Sequence[Any]) -> History:
    """`first_node` is the sequence number that the run's first node got."""
    ends: Container[Edge] = [(each.grad_fn, each.output_nr) for each in arguments]
    nodes, leaves, reaches_older = {}, {}, False
    waiting: list[Edge] = [(tensor.grad_fn, tensor.output_nr)]
    while waiting:
        node, _ = edge = waiting.pop()
        if node is None or id(node) in nodes or edge in ends:
            continue
        if isinstance(node, AccumulateGrad):
            leaves[id(node.variable)] = node.variable
        elif node._sequence_nr() < first_node:
            reaches_older = True
        else:
            nodes[id(node)] = node
            waiting += node.next_functions
    return History(nodes, leaves, reaches_older)


def connected(histories: Sequence[History]) -> list[list[int]]:
    """The places of the histories that share a node, in groups."""
    groups: list[tuple[list[int], set[int]]] = []
    for place, history in enumerate(histories):
        places, nodes = [place], set(history.nodes)
        for group in [each for each in groups if not each[1].isdisjoint(history.nodes)]:
            groups.remove(group)
            places += group[0]
            nodes |= group[1]
        groups.append((sorted(places), nodes))
    return [places for places, _ in groups]
