"""Uses the Rust crates as they ship, from a new crate outside the checkout."""

import shutil
import tarfile
from pathlib import Path

import pytest
from commands import run

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE_OUTPUT = """\
calls: 1 eager, 1 captured, 998 replayed
the middle is at 50.000 degrees; 0 cells differ from eager
"""
BY_PATH = f'dependencies.relaunch.path = "{ROOT}/rust/relaunch"'


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """One folder for all the builds, so that `cc` is compiled once."""
    return tmp_path_factory.mktemp("target")


@pytest.fixture
def build(tmp_path, target):
    """Builds the example as a crate of its own, with these lines in its manifest."""

    def build(*lines, **options):
        package = 'package = { name = "outside", version = "0.0.0", edition = "2021" }'
        (tmp_path / "Cargo.toml").write_text("\n".join([package, *lines]))
        (tmp_path / "src").mkdir(exist_ok=True)
        shutil.copy(ROOT / "rust/relaunch/examples/heat.rs", tmp_path / "src/main.rs")
        return run(tmp_path, "cargo", "build", "--target-dir", target, **options)

    return build


def test_a_crate_builds_from_a_git_url(build, target):
    build(f'dependencies.relaunch.git = "{ROOT.as_uri()}"')
    assert run(target, "debug/outside") == EXAMPLE_OUTPUT


def test_a_crate_builds_from_what_cargo_packages(build, target, tmp_path):
    flags = ["--no-verify", "--allow-dirty", "--target-dir", tmp_path]
    run(ROOT / "rust", "cargo", "package", "-p", "relaunch-sys", "-p", "relaunch", *flags)
    patches = []
    for archive in tmp_path.glob("package/*.crate"):
        with tarfile.open(archive) as contents:
            assert all(member.isfile() for member in contents)
        run(tmp_path, "tar", "xf", archive)
        assert (tmp_path / archive.stem / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
        name, version = archive.stem.rsplit("-", 1)
        patches.append(f'patch.crates-io.{name}.path = "{archive.stem}"')
    assert len(patches) == 2
    build(f'dependencies.relaunch = "={version}"', *patches)
    assert run(target, "debug/outside") == EXAMPLE_OUTPUT


def test_the_system_feature_links_an_installed_library(build, build_dir, target, tmp_path):
    run(tmp_path, "cmake", "--install", build_dir, "--prefix", tmp_path / "prefix")
    (description,) = tmp_path.glob("prefix/**/relaunch.pc")
    feature = 'dependencies.relaunch.features = ["system"]'
    build(BY_PATH, feature, PKG_CONFIG_PATH=str(description.parent))
    assert "librelaunch.so.0" in run(target, "readelf", "-d", "debug/outside")
    output = run(target, "debug/outside", LD_LIBRARY_PATH=str(description.parents[1]))
    assert output == EXAMPLE_OUTPUT


def test_a_wrong_library_folder_is_named(build, tmp_path):
    for folder, fault in [
        (tmp_path, "has no librelaunch.so.0"),
        ("lib", "is not an absolute path"),
    ]:
        errors = build(BY_PATH, RELAUNCH_LIB_DIR=str(folder), succeeds=False)
        assert f"RELAUNCH_LIB_DIR={folder} {fault}" in errors
