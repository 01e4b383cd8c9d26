"""The rules of the source tree that docs/internals/architecture.md states."""

import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = {each.name for each in (ROOT / "src").iterdir() if each.is_dir()}


def sources(folder):
    return {path: path.read_text() for path in (ROOT / folder).rglob("*.[ch]")}


def includes(text):
    return re.findall(r'#include "([^"]+)"', text)


def test_includes_point_one_way():
    uses = {
        layer: {
            name.partition("/")[0]
            for text in sources(f"src/{layer}").values()
            for name in includes(text)
        }
        & LAYERS - {layer}
        for layer in LAYERS
    }
    order = list(graphlib.TopologicalSorter(uses).static_order())  # It raises on a cycle.
    assert order[0] == "base"
    assert not any("backends" in used for used in uses.values())


def test_the_extension_includes_one_private_header():
    names = {name for text in sources("python/extension").values() for name in includes(text)}
    assert {name for name in names if (ROOT / "src" / name).exists()} == {"frontend.h"}


def test_only_back_ends_test_the_type_of_a_device():
    test = re.compile(r"([=!]=|case) RLN_DEVICE_|RLN_DEVICE_\w+ [=!]=")
    testing = [
        path
        for path, text in (sources("src") | sources("python/extension")).items()
        if test.search(text)
    ]
    assert all(path.is_relative_to(ROOT / "src/backends") for path in testing), testing
