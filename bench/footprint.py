"""The time of an import, the size of the library, and what a CUDA hit asks of the system."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sampling import BUILD, ROUNDS, emit, row

# tvm_ffi imports these too where it finds them, which would flatter us.
IMPORT = """
import sys, time
sys.modules.update(torch=None, numpy=None, ml_dtypes=None)
start = time.perf_counter()
import {}
print((time.perf_counter() - start) * 1e3)
"""


def import_times(folder):
    # Both get compiled bytecode, as after pip install.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
    samples = {"ours": [], "peer": []}
    for _ in range(1 + min(ROUNDS, 21)):
        for side, package in (("ours", "relaunch"), ("peer", "tvm_ffi")):
            command = [sys.executable, "-c", IMPORT.format(package)]
            samples[side].append(float(subprocess.check_output(command, env=environment)))
    return {side: times[1:] for side, times in samples.items()}


def stripped_size(library, folder):
    copy = Path(folder) / "stripped.so"
    subprocess.run(["strip", "-o", copy, library], check=True)
    return [copy.stat().st_size / 1000]


def rows(folder):
    import tvm_ffi

    yield row("Python: import", "TVM-FFI", 0.1, import_times(folder), "ms")
    sizes = {
        "ours": stripped_size(BUILD / "librelaunch.so", folder),
        "peer": stripped_size(Path(tvm_ffi.__file__).parent / "lib" / "libtvm_ffi.so", folder),
    }
    yield row("The library, stripped", "TVM-FFI", None, sizes, "KB") | {"limit": 320}

    counts = subprocess.check_output([BUILD / "bench" / "cuda_hit"]).split()
    for what, count, limit in zip(("allocations", "driver calls"), counts, (0, 4), strict=True):
        name = f"C: {what} in a CUDA hit (stand-in)"
        yield {"name": name, "unit": "", "ours": [float(count)], "limit": limit}

    count = subprocess.check_output([BUILD / "bench" / "cuda_update"])
    name = (
        "CUDA from C, 200 launches whose sizes change on each call (stand-in): "
        "instantiations in 1,000 calls"
    )
    yield {"name": name, "unit": "", "ours": [float(count)], "limit": 1}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        emit(rows(scratch))
