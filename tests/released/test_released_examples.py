"""The examples in each release's manual work, unchanged, with today's library."""

import pytest
from doc_examples import ROOT, Runner, each_block, each_python_page
from releases import DIGESTS, FROZEN


def examples_in(language):
    """Each example with its release's folder. A Python example is a whole page."""
    found = []
    for version in DIGESTS:
        pages = sorted((FROZEN / version).glob("examples/*.md"))
        examples = each_python_page(pages) if language == "python" else each_block(pages, language)
        assert examples, f"{version} has no {language} examples"
        for each in examples:
            found.append(pytest.param(FROZEN / version, *each.values, id=f"{version}-{each.id}"))
    return found


@pytest.fixture(params=["released headers", "current headers"])
def headers(request, release):
    return (release if request.param == "released headers" else ROOT) / "include"


@pytest.mark.parametrize(("release", "page"), examples_in("python"))
def test_python(release, page, build_dir, tmp_path):
    Runner(build_dir, tmp_path).python(page)


@pytest.mark.parametrize(("release", "code"), examples_in("c"))
def test_c(headers, code, build_dir, tmp_path):
    Runner(build_dir, tmp_path, headers).c(code)


@pytest.mark.parametrize(("release", "code"), examples_in("cpp"))
def test_cxx(headers, code, build_dir, tmp_path):
    Runner(build_dir, tmp_path, headers).cpp(code)


@pytest.mark.parametrize(("release", "code"), examples_in("rust"))
def test_rust(release, code, build_dir, tmp_path):
    Runner(build_dir, tmp_path).rust(code)
