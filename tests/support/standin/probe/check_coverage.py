"""Check that the guesses marked in the stand-in's source are exactly those the probe confirms."""

import re
import subprocess
import sys
from pathlib import Path


def main(probe: str) -> int:
    sources = Path(__file__).parent.parent.rglob("*.[ch]")
    marked = {name for path in sources for name in re.findall(r"GUESS\((.+?)\)", path.read_text())}
    report = subprocess.run([probe], stdout=subprocess.PIPE, text=True, check=False).stdout
    confirmed = set(re.findall(r"^(\S+) *\|.*\| agree$", report, re.MULTILINE))
    for name in sorted(marked - confirmed):
        print(f"{name}: no probe confirms this guess")
    for name in sorted(confirmed - marked):
        print(f"{name}: probed, but not marked in the source")
    return 0 if marked and marked == confirmed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
