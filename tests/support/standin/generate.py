"""Write the stand-in's entry points from NVIDIA's headers.

Every function that the headers declare is exported. One that has a `model_<symbol>` in the given
sources goes there; any other logs its name and returns 801.
"""

from __future__ import annotations

import argparse
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

BANNER = "/* Written by generate.py. */"

WORKS_BEFORE_INIT = re.compile(r"cu(Init|DriverGetVersion|GetError\w+|GetProcAddress)")
IGNORES_STICKY_ERROR = re.compile(
    r"cu(Device\w+|Ctx(GetCurrent|SetCurrent|PushCurrent|PopCurrent|GetDevice|GetId)"
    r"|ThreadExchangeStreamCaptureMode)"
)
GIVES_BACK = re.compile(r"cu\w*(Destroy|Free|FreeHost|FreeAsync|Unload|Release|PopCurrent)")

# Runtime calls that take the same arguments as a driver call, and return the same codes.
SAME_NAME = """
    DeviceGetAttribute DeviceCanAccessPeer DeviceGraphMemTrim DriverGetVersion MemGetInfo
    StreamCreateWithPriority StreamDestroy StreamSynchronize StreamQuery StreamWaitEvent
    StreamGetId StreamGetFlags StreamGetPriority StreamGetDevice StreamBeginCapture
    StreamBeginCaptureToGraph StreamEndCapture StreamIsCapturing StreamGetCaptureInfo
    StreamUpdateCaptureDependencies ThreadExchangeStreamCaptureMode LaunchHostFunc
    EventRecord EventRecordWithFlags EventQuery EventSynchronize EventElapsedTime EventDestroy
    GraphCreate GraphClone GraphDestroy GraphInstantiate GraphInstantiateWithFlags GraphUpload
    GraphLaunch GraphExecDestroy GraphExecUpdate GraphExecGetFlags GraphGetNodes GraphGetRootNodes
    GraphGetEdges GraphNodeGetType GraphNodeGetDependencies GraphNodeGetDependentNodes
    GraphAddEmptyNode GraphAddHostNode GraphAddChildGraphNode GraphChildGraphNodeGetGraph
    GraphHostNodeGetParams GraphMemsetNodeGetParams GraphDebugDotPrint GraphRetainUserObject
    UserObjectCreate UserObjectRetain UserObjectRelease LibraryLoadData LibraryGetKernel
    LibraryUnload
"""
FORWARDED = {f"cuda{name}": f"cu{name}" for name in SAME_NAME.split()} | {
    "cudaDeviceSynchronize": "cuCtxSynchronize",
    "cudaDeviceGetStreamPriorityRange": "cuCtxGetStreamPriorityRange",
    "cudaEventCreateWithFlags": "cuEventCreate",
    "cudaGetDeviceCount": "cuDeviceGetCount",
    "cudaHostAlloc": "cuMemHostAlloc",
    "cudaHostGetDevicePointer": "cuMemHostGetDevicePointer",
    "cudaHostRegister": "cuMemHostRegister",
    "cudaMallocAsync": "cuMemAllocAsync",
    "cudaMallocHost": "cuMemAllocHost",
    "cudaStreamCreateWithFlags": "cuStreamCreate",
}
NEEDS_NO_DRIVER = re.compile(r"cuda\w+GetVersion")
NEEDS_NO_CONTEXT = re.compile(
    r"cuda([GS]etDevice\w*|DeviceGetAttribute|DeviceCanAccessPeer|PointerGetAttributes"
    r"|GetDriverEntryPoint\w*|ThreadExchangeStreamCaptureMode)"
)
# PyTorch links these, and their header comes in a package of its own.
PROFILER = "cudaError_t cudaProfilerStart(void); cudaError_t cudaProfilerStop(void);"


@dataclass(frozen=True)
class Function:
    symbol: str
    parameters: str

    @property
    def plain(self) -> str:
        """The symbol of the variant that takes stream 0 for the legacy stream."""
        return re.sub(r"_pt(sz|ds)$", "", self.symbol)

    @property
    def per_thread(self) -> bool:
        return self.plain != self.symbol

    @property
    def base(self) -> str:
        return re.sub(r"_v\d+$", "", self.plain)

    @property
    def arguments(self) -> str:
        if self.parameters == "void":
            return ""
        return ", ".join(re.findall(r"\w+", each)[-1] for each in self.parameters.split(","))


def preprocess(compiler: str, header: Path, *defines: str) -> str:
    command = [compiler, "-E", "-P", "-x", "c", f"-I{header.parent}", *defines, str(header)]
    return " ".join(subprocess.check_output(command, text=True).split())


def declared(text: str, result: str, prefix: str) -> list[Function]:
    found = re.findall(rf"\b{result} ({prefix}\w+) ?\(([^;{{]*)\) ?;", text)
    return list({name: Function(name, inside.strip()) for name, inside in found}.values())


def modelled(sources: list[Path]) -> set[str]:
    text = "\n".join(source.read_text() for source in sources)
    return set(re.findall(r"^(?:CUresult )?model_(\w+)\(", text, re.MULTILINE))


def prototypes(result: str, functions: list[Function], models: set[str]) -> list[str]:
    by_name = {function.plain: function for function in functions if function.plain in models}
    return [f"{result} model_{name}({each.parameters});" for name, each in by_name.items()]


def driver_entry(function: Function, models: set[str]) -> str:
    flags = ["0"]
    if function.per_thread:
        flags.append("CALL_PER_THREAD_STREAM")
    if WORKS_BEFORE_INIT.fullmatch(function.base):
        flags.append("CALL_BEFORE_INIT | CALL_IGNORES_STICKY_ERROR")
    if IGNORES_STICKY_ERROR.fullmatch(function.base):
        flags.append("CALL_IGNORES_STICKY_ERROR")
    if GIVES_BACK.fullmatch(function.base) or function.base == "cuStreamEndCapture":
        flags.append("CALL_GIVES_BACK")
    if function.plain in models:
        action = f"model_{function.plain}({function.arguments})"
    else:
        action = f'call_not_modelled("{function.symbol}")'
    return (
        f"CUresult {function.symbol}({function.parameters}) {{\n"
        f"  struct call call_ = call_begin(CALL_{function.base}, {' | '.join(flags)});\n"
        f"  return call_end(call_, call_.proceeds ? {action} : CUDA_SUCCESS);\n}}"
    )


def procedure_rows(typedefs: str, functions: list[Function]) -> list[str]:
    """Pair a call's typedefs with its symbols, newest first; the compiler checks each pair."""
    versions = defaultdict(set)
    for base, version, suffix in re.findall(r"\*PFN_(cu\w+?)_v(\d+)(_pt..)?\)", typedefs):
        versions[base, bool(suffix)].add((int(version), suffix))
    symbols = defaultdict(list)
    for function in functions:
        symbols[function.base, function.per_thread].append(function.symbol)
    rows = []
    for (base, per_thread), numbers in sorted(versions.items()):
        names = sorted(symbols[base, per_thread], key=lambda name: (len(name), name), reverse=True)
        for (version, suffix), name in zip(sorted(numbers, reverse=True), names, strict=False):
            checked = f"_Generic(&{name}, PFN_{base}_v{version}{suffix}: {name})"
            rows.append(f"  {{CALL_{base}, {version}, {int(per_thread)}, (any_fn){checked}}},")
    return rows


def write_driver(compiler: str, include: Path, sources: list[Path], out: Path) -> None:
    text = preprocess(compiler, include / "cudaTypedefs.h", "-D__CUDA_API_VERSION_INTERNAL")
    functions = declared(text, "CUresult", "cu")
    models = modelled(sources)
    bases = sorted({function.base for function in functions})
    errors = re.findall(r"\b(CUDA_SUCCESS|CUDA_ERROR_\w+) = \d+", text)
    header = [
        BANNER,
        "enum call_id {",
        *(f"  CALL_{base}," for base in bases),
        "  CALL_COUNT\n};",
        *prototypes("CUresult", functions, models),
    ]
    source = [
        BANNER,
        "#define __CUDA_API_VERSION_INTERNAL",
        "#pragma GCC visibility push(default)\n#include <cudaTypedefs.h>",
        '#pragma GCC visibility pop\n#include "driver/calls.h"',
        *(driver_entry(function, models) for function in functions),
        "const char *const call_names[CALL_COUNT] = {",
        *(f'  "{base}",' for base in bases),
        "};\nconst struct procedure procedures[] = {",
        *procedure_rows(text, functions),
        "  {CALL_COUNT, 0, 0, 0}\n};\nconst struct error_name error_names[] = {",
        *(f'  {{{name}, "{name}", "{words(name.removeprefix("CUDA_"))}"}},' for name in errors),
        "  {0, 0, 0}\n};",
    ]
    (out / "driver_entries.h").write_text("\n".join(header) + "\n")
    (out / "driver_entries.c").write_text("\n".join(source) + "\n")


def forwarded_argument(parameter: str) -> str:
    """The two interfaces give one layout different type names, so the types are cast away."""
    name = re.findall(r"\w+", parameter)[-1]
    if "*" in parameter:
        return f"(void *){name}"
    if "cudaStream_t" in parameter:
        return f"runtime_stream({name})"
    return f"(int){name}" if parameter.startswith("enum ") else name


def runtime_entry(function: Function, models: set[str]) -> str:
    needs = "NEEDS_CONTEXT"
    if NEEDS_NO_DRIVER.fullmatch(function.plain):
        needs = "NEEDS_NOTHING"
    elif NEEDS_NO_CONTEXT.fullmatch(function.plain):
        needs = "NEEDS_DRIVER"
    if function.plain in models:
        action = f"model_{function.plain}({function.arguments})"
    elif function.plain in FORWARDED:
        parameters = function.parameters.split(",") if function.arguments else []
        arguments = ", ".join(forwarded_argument(each.strip()) for each in parameters)
        action = f"{FORWARDED[function.plain]}({arguments})"
    else:
        needs, action = "NEEDS_NOTHING", f'runtime_not_modelled("{function.symbol}")'
    return (
        f"EXPORTED cudaError_t {function.symbol}({function.parameters}) {{\n"
        f"  CUresult status_ = runtime_begin({needs}, {int(function.per_thread)});\n"
        f"  return runtime_end(status_ ? status_ : {action});\n}}"
    )


def write_runtime(compiler: str, include: Path, sources: list[Path], out: Path) -> None:
    header = include / "cuda_runtime_api.h"
    text = preprocess(compiler, header) + PROFILER
    text += preprocess(compiler, header, "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
    written_by_hand = ("cudaGetLastError", "cudaPeekAtLastError")
    functions = [
        each for each in declared(text, "cudaError_t", "cuda") if each.symbol not in written_by_hand
    ]
    models = modelled(sources)
    errors = dict.fromkeys(re.findall(r"\b(cudaSuccess|cudaError\w+) = \d+", text))
    source = [
        BANNER,
        '#include "runtime/runtime.h"',
        *(runtime_entry(function, models) for function in functions),
        "const struct runtime_error runtime_errors[] = {",
        *(f'  {{{name}, "{name}"}},' for name in errors),
        "  {0, 0}\n};",
    ]
    declarations = [BANNER, *prototypes("CUresult", functions, models)]
    (out / "runtime_entries.h").write_text("\n".join(declarations) + "\n")
    (out / "runtime_entries.c").write_text("\n".join(source) + "\n")


def words(name: str) -> str:
    return name.removeprefix("ERROR_").replace("_", " ").lower()


def main() -> None:
    writers = {"driver": write_driver, "runtime": write_runtime}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=writers)
    parser.add_argument("--compiler", required=True)
    parser.add_argument("--include", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()
    writers[options.library](options.compiler, options.include, options.sources, options.out)


if __name__ == "__main__":
    main()
