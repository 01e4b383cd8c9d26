"""Records what a release promises, in a new folder of frozen/. See README.md."""

import argparse
import importlib
import json
import shutil
import sys
from pathlib import Path

import c_api

HERE = Path(__file__).resolve().parent


def freeze_examples(checkout, folder):
    doc_examples = importlib.import_module("doc_examples")
    folder.mkdir()
    for page in doc_examples.pages_of(checkout):
        fenced = doc_examples.FENCE.finditer(page.read_text())
        if examples := [match[0] for match in fenced if match[2] in doc_examples.LANGUAGES]:
            title = f"# The examples of {page.relative_to(checkout)}"
            with (folder / page.name).open("x") as file:
                file.write("\n\n".join([title, *examples]) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the release's sources")
    parser.add_argument("build", type=Path, help="their build, with the Python package")
    options = parser.parse_args()
    sys.path[:0] = [str(options.build / "python"), str(HERE.parent / "support")]
    api = importlib.import_module("python_api")

    folder = HERE / "frozen" / api.relaunch.__version__
    folder.mkdir(parents=True)
    shutil.copytree(options.checkout / "include", folder / "include")
    freeze_examples(options.checkout, folder / "examples")
    symbols = c_api.public_symbols(options.build / "librelaunch.so")
    (folder / "symbols.txt").write_text("\n".join(symbols) + "\n")
    entries = [f'  "{name}": {json.dumps(api.describe(name))}' for name in api.public_names()]
    (folder / "python.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    main()
