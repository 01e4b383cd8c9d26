"""The matrices that the solver takes: generated, or read from a Matrix Market file."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib

import numpy as np
import scipy.io
from scipy import sparse

MAX_BYTES = 1 << 30  # of text, which also keeps every index within the kernels' 32 bits
SYMMETRY_TOLERANCE = 1e-10  # room for the rounding of whatever assembled the matrix

_NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[ed][-+]?\d+)?|nan|inf|infinity)"
_ENTRY = {
    ("coordinate", "real"): (rf"\d+[ \t]+\d+[ \t]+{_NUMBER}", "a row, a column and a number"),
    ("coordinate", "integer"): (r"\d+[ \t]+\d+[ \t]+[-+]?\d+", "a row, a column and an integer"),
    ("array", "real"): (_NUMBER, "a number"),
    ("array", "integer"): (r"[-+]?\d+", "an integer"),
}


class UnusableMatrix(Exception):
    """The matrix cannot be used. The message says why, in one line."""


def poisson(side: int) -> sparse.csr_array:
    """The five-point Laplacian on a square grid."""
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.csr_array(sparse.kronsum(line, line))


def read(path: str) -> sparse.csr_array:
    """A real symmetric matrix with a positive diagonal, from a .mtx or .mtx.gz file."""
    try:
        with open(path, "rb") as file:
            compressed = file.peek(2).startswith(b"\x1f\x8b")
            data = (gzip.GzipFile(fileobj=file) if compressed else file).read(MAX_BYTES + 1)
        return _solvable(_parse(data))
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UnusableMatrix(f"{path}: cannot be read: {reason}") from None
    except (ValueError, OverflowError) as error:
        raise UnusableMatrix(f"{path}: is not a valid Matrix Market file: {error}") from None
    except UnusableMatrix as error:
        raise UnusableMatrix(f"{path}: {error}") from None


def _bad_line(text: bytes, start: int, expected: str) -> ValueError:
    number = text.count(b"\n", 0, start) + 1
    found = text[start : start + 60].partition(b"\n")[0].rstrip().decode(errors="replace")
    return ValueError(f"line {number} should hold {expected}, and is {found!r}")


def _parse(data: bytes) -> sparse.coo_array:
    """SciPy's reader trusts the header, reads "1,5" and "1D+3" as 1, and can crash on a last line
    with no end. So it is given only text that has been checked and tidied."""
    if len(data) > MAX_BYTES:
        raise UnusableMatrix(f"is over the limit of {MAX_BYTES >> 20} MiB")
    if data[257:262] == b"ustar":
        raise UnusableMatrix("is a tar archive: unpack it, and give the .mtx file")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    data = data.removeprefix(codecs.BOM_UTF8).replace("\N{NO-BREAK SPACE}".encode(), b" ")
    banner, _, rest = (re.sub(rb"\r\n?", b"\n", data) + b"\n").partition(b"\n")
    if not re.fullmatch(rb"%%MatrixMarket[ -~\t]*", banner):
        raise _bad_line(banner, 0, "a %%MatrixMarket header")
    rest = re.sub(rb"(?m)^[ \t]*(?:%.*)?", b"", rest)
    count = 2 if b"array" in banner.lower().split()[2:3] else 3
    sizes = re.match(rb"\n*\d+(?:[ \t]+\d+){%d}[ \t]*\n" % (count - 1), rest)
    if not sizes:
        text = banner + b"\n" + rest
        raise _bad_line(text, len(text) - len(rest.lstrip(b"\n")), f"{count} whole sizes")
    header, body = banner + b"\n" + sizes.group(), rest[sizes.end() :]

    rows, columns, entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(header))
    field = "real" if field == "double" else field
    if (layout, field) not in _ENTRY:
        raise UnusableMatrix(f"has {field} entries, and the solver needs real numbers")
    if rows != columns or rows == 0:
        raise UnusableMatrix(f"is {rows} x {columns}, and the solver needs a square matrix")
    pattern, expected = _ENTRY[layout, field]
    if bad := re.search(rf"(?mi)^(?!(?:{pattern})[ \t]*$).+".encode(), body):
        raise _bad_line(header + body, len(header) + bad.start(), expected)
    if layout == "array":
        entries = rows * rows if symmetry == "general" else rows * (rows + 1) // 2
    lines = sum(1 for _ in re.finditer(rb".+", body))
    if lines != entries:
        raise ValueError(f"its header promises {entries} entries, and it has {lines}")
    if entries < rows:
        raise UnusableMatrix(f"has {rows} rows and only {entries} entries, so it is singular")
    body = body.translate(bytes.maketrans(b"dD", b"ee"), delete=b"+")
    return sparse.coo_array(scipy.io.mmread(io.BytesIO(header + body), spmatrix=False), dtype=float)


def _solvable(listed: sparse.coo_array) -> sparse.csr_array:
    def first(entries: sparse.sparray, where: np.ndarray) -> tuple[int, int]:
        rows, columns = entries.tocoo().coords
        return int(rows[where][0]) + 1, int(columns[where][0]) + 1

    if (bad := ~np.isfinite(listed.data)).any():
        raise UnusableMatrix(f"entry {first(listed, bad)} is not finite")
    uses = sparse.csr_array((np.ones(listed.nnz), listed.coords), listed.shape)
    if (bad := uses.data > 1).any():
        raise UnusableMatrix(f"entry {first(uses, bad)} is given twice, or with its mirror image")
    matrix = sparse.csr_array(listed)
    diagonal = matrix.diagonal()
    skew = (matrix - matrix.T).tocoo()
    scale = np.sqrt(abs(diagonal))
    if (bad := abs(skew.data) > SYMMETRY_TOLERANCE * scale[skew.row] * scale[skew.col]).any():
        i, j = first(skew, bad)
        raise UnusableMatrix(
            f"is not symmetric: entry {i, j} is {matrix[i - 1, j - 1]},"
            f" and entry {j, i} is {matrix[j - 1, i - 1]}"
        )
    if (diagonal <= 0).any():
        i = int(np.argmax(diagonal <= 0)) + 1
        raise UnusableMatrix(f"is not positive definite: entry {i, i} is {diagonal[i - 1]}")
    return matrix
