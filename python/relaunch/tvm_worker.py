"""Lets a Disco session call relaunch.tvm in its workers, by name. Also an `entrypoint` for them."""

import contextlib
import importlib
import json
import threading

import tvm_ffi

from . import _core, tvm

# Workers may be threads of one process, and TVM's registry has no lock.
_installing = threading.Lock()


def _install(max_graphs: str, max_bytes: str, check: str, strict: int) -> None:
    with _installing:
        _core._tvm_install(int(max_graphs), int(max_bytes), int(check), bool(strict))


_FUNCTIONS = {
    "install": _install,
    "route_kernels": tvm.route_kernels,
    "stats": lambda vm: json.dumps(tvm.stats(vm)._asdict()),
    "explain": lambda vm: tvm.cache(vm).explain(),
    "seal": lambda vm: tvm.cache(vm).seal(),
    "unseal": lambda vm: tvm.cache(vm).unseal(),
    "clear": lambda vm: tvm.cache(vm).clear(),
}
for _name, _function in _FUNCTIONS.items():
    tvm_ffi.register_global_func(f"relaunch.tvm.{_name}", _function, override=True)

if __name__ == "__main__":
    worker = importlib.import_module("tvm.exec.disco_worker")
    # A worker needs this. TVM 0.27 tries to import it too early, before its library is loaded.
    importlib.import_module("tvm.runtime.disco.session")
    # These mean that the controller has gone. TVM's own entry point ignores them too.
    with contextlib.suppress(OSError, KeyboardInterrupt):
        worker.main()
