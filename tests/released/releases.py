"""The releases that today's library must stay compatible with."""

from pathlib import Path

FROZEN = Path(__file__).resolve().parent / "frozen"

# A digest of each release's frozen files. Add a line for a new release, and never change one.
DIGESTS = {
    "0.1.0": "298d82068373c45c0344d82412be5642192972642de702fbfcbc9d23ef008a53",
}
