"""Runs the examples of the README and docs/, and follows their links."""

import re

import pytest
from doc_examples import FENCE, LANGUAGES, ROOT, Runner, each_block, each_python_page, pages_of

PAGES = pages_of(ROOT)


@pytest.mark.parametrize("page", each_python_page(PAGES))
def test_python_blocks_run_in_order(page, build_dir, tmp_path):
    Runner(build_dir, tmp_path).python(page)


@pytest.mark.parametrize("code", each_block(PAGES, "c"))
def test_c_block_runs(code, build_dir, tmp_path):
    Runner(build_dir, tmp_path).c(code)


@pytest.mark.parametrize("code", each_block(PAGES, "cpp"))
def test_cxx_block_compiles_and_a_program_runs(code, build_dir, tmp_path):
    Runner(build_dir, tmp_path).cpp(code)


@pytest.mark.parametrize("code", each_block(PAGES, "rust"))
def test_rust_block_runs(code, build_dir, tmp_path):
    Runner(build_dir, tmp_path).rust(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_under_another_name(page):
    languages = {match[2] for match in FENCE.finditer(page.read_text())}
    assert languages <= {*LANGUAGES, "sh", "text", "toml"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)]+)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
