"""Every public Python name of a release is still there, and takes the calls that it took."""

import json

import pytest
from python_api import broken_parts, describe
from releases import DIGESTS, FROZEN


@pytest.mark.parametrize("version", DIGESTS)
def test_names_and_parameters_were_only_added_to(version):
    problems = []
    for name, released in json.loads((FROZEN / version / "python.json").read_text()).items():
        try:
            today = describe(name)
        except (AttributeError, ImportError) as error:
            problems.append(f"{name} has gone: {error}")
            continue
        for part in broken_parts(released, today):
            problems.append(f"{name}: {part} {released[part]} became {today.get(part)}")
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    ("old", "new", "is_compatible"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)", True),
        ("(a, /)", "(renamed=None)", True),
        ("(*, a=1, b=2)", "(b=2, *, a=1)", True),
        ("(*args, **kwargs)", "(*values, **options)", True),
        ("(a, b)", "(a)", False),
        ("(a, b)", "(b, a)", False),
        ("(a)", "(renamed)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(*, a)", False),
        ("(a)", "(a, *, required)", False),
        ("(a=1)", "(a)", False),
        ("(a=0)", "(a=False)", False),
        ("(a=1)", "(first=0, a=1)", False),
        ("(*, a=1)", "(*, a=2)", False),
        ("(*args)", "()", False),
        ("(*args)", "(a=1, *args)", False),
        ("(**kwargs)", "(*, a=1, **kwargs)", False),
    ],
)
def test_the_comparison_allows_only_additions(old, new, is_compatible):
    broken = broken_parts({"parameters": old}, {"parameters": new})
    assert broken == ([] if is_compatible else ["parameters"])
