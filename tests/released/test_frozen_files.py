"""The frozen files are as they were on the day of their release."""

import hashlib

import pytest
from releases import DIGESTS, FROZEN


@pytest.mark.parametrize("version", DIGESTS)
def test_no_frozen_file_was_edited_added_or_removed(version):
    digest = hashlib.sha256()
    for path in sorted((FROZEN / version).rglob("*")):
        if path.is_file():
            digest.update(f"{path.relative_to(FROZEN)}\0".encode() + path.read_bytes() + b"\0")
    assert digest.hexdigest() == DIGESTS[version], "restore the files, and fix the library instead"


def test_every_frozen_release_is_tested():
    assert {folder.name for folder in FROZEN.iterdir()} == set(DIGESTS)
