"""The current stream, from C and Python. Run once attached to TVM-FFI, and once apart."""

import ctypes
import os
import threading
from pathlib import Path

import tvm_ffi
from sampling import address, emit, interleave, loops, native, row, statement

import relaunch


def rows():
    attached = os.environ.get("RELAUNCH_TVM_FFI") != "0"
    ours, theirs = relaunch.device("cuda:0"), tvm_ffi.device("cuda:0")
    with tvm_ffi.use_raw_stream(theirs, 123):
        if (relaunch.get_raw_stream(ours) == 123) != attached:
            raise RuntimeError("the library is not in the state that these rows are named for")

    def compare(name, target, attached_target, **sides):
        if attached:
            name, target = f"{name}, attached", attached_target
        return row(name, "TVM-FFI", target, interleave(**sides))

    peer = ctypes.CDLL(str(Path(tvm_ffi.__file__).parent / "lib" / "libtvm_ffi.so"))
    peer_get, peer_set = address(peer.TVMFFIEnvGetStream), address(peer.TVMFFIEnvSetStream)
    bare_get, bare_set = address(loops().bare_get), address(loops().bare_set)
    yield compare(
        "C: read the current stream",
        0.45,
        1.3,
        ours=native("read_ours"),
        peer=native("read_theirs", peer_get, peer_set),
        floor=native("read_theirs", bare_get, bare_set),
    )
    yield compare(
        "C: set and restore",
        0.45,
        1.3,
        ours=native("swap_ours"),
        peer=native("swap_theirs", peer_set),
        floor=native("swap_theirs", bare_set),
    )

    # The floors are CPython's own: making and entering a lock, and one call of a C function.
    scope = "with package.use_raw_stream(device, 123): pass"
    yield compare(
        "Python: `with use_raw_stream(...)`",
        0.25,
        0.3,
        ours=statement(scope, package=relaunch, device=ours),
        peer=statement(scope, package=tvm_ffi, device=theirs),
        floor=statement("with make(): pass", make=threading.Lock),
    )
    yield compare(
        "Python: `get_raw_stream`",
        0.3,
        0.3,
        ours=statement("package.get_raw_stream(device)", package=relaunch, device=ours),
        peer=statement("package.get_raw_stream(device)", package=tvm_ffi, device=theirs),
        floor=statement("get(device)", get=callable, device=ours),
    )
    if not attached:
        yield compare(
            'Python: `device("cuda:0")`',
            0.15,
            None,
            ours=statement("package.device('cuda:0')", package=relaunch),
            peer=statement("package.device('cuda:0')", package=tvm_ffi),
        )


if __name__ == "__main__":
    emit(rows())
