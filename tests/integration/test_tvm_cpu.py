"""TVM's LLVM target, whose kernels we record; and Disco's worker processes."""

import functools
import gc
import importlib
import json
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, te
from tvm.runtime.disco import ProcessSession, _ffi_api
from tvm_models import compile_for, minilm, one_region, perceptron, random_tensor

import relaunch

CPU = tvm.cpu()
REGIONS = 2  # that the compiler makes of the perceptron


@pytest.fixture(autouse=True)
def installed():
    relaunch.tvm.install()
    yield
    relaunch.tvm.uninstall()


@functools.cache
def executable(use_graphs):
    return compile_for("llvm", perceptron(8, 4, symbolic=True), use_graphs)


def routed(module):
    return relaunch.tvm.route_kernels(relax.VirtualMachine(module, CPU))


def same_bits(ours, plain):
    return ours.shape == plain.shape and ours.numpy().tobytes() == plain.numpy().tobytes()


def compare_with_plain_vm(vm, rows=(3, 8, 3, 8, 3, 1, 1)):
    plain = relax.VirtualMachine(executable(False), CPU)
    generator = np.random.default_rng(0)
    w = random_tensor(generator, 16, CPU)
    for count in rows:
        x = random_tensor(generator, count, CPU)
        w.copyfrom(random_tensor(generator, 16, CPU))
        assert same_bits(vm["main"](x, w), plain["main"](x, w))
    return relaunch.tvm.stats(vm)


def test_minilm_is_replayed_and_has_the_plain_vms_bits():
    module, weights, tokenize = minilm(most_tokens=16)
    plain = relax.VirtualMachine(compile_for("llvm", module, use_graphs=False), CPU)
    relaunch.tvm.install(strict=True)
    vm = routed(compile_for("llvm", module))
    sentences = [
        "A man is eating food.",
        "A man is having dinner.",
        "Stocks fell.",
        "The train left very late.",
        "Shares dropped.",
    ]
    embeddings = []
    for sentence in sentences:
        tokens = tokenize(sentence)
        embedding = vm["main"](tokens, *weights)
        assert same_bits(embedding, plain["main"](tokens, *weights))
        embeddings.append(embedding.numpy() / np.linalg.norm(embedding.numpy()))
    nearest = np.argsort(np.array(embeddings) @ np.array(embeddings).T)[:, -2]
    assert list(nearest[[0, 1, 2, 4]]) == [1, 0, 4, 2]

    # Two lengths. The 48 products of six layers are in the graphs, and the VM makes none of them.
    cache = relaunch.tvm.cache(vm)
    assert cache.stats().eager == 0 and 2 * cache.stats().replays == 3 * cache.stats().captures
    assert cache.to_dot().count('[label="matmul') == 2 * 48
    called = []
    vm.set_instrument(lambda callee, name, *rest: called.append(name))
    assert same_bits(vm["main"](tokens, *weights), embedding)
    assert called and not [name for name in called if name.startswith("matmul")]


def test_routed_kernels_are_replayed_for_each_shape():
    stats = compare_with_plain_vm(routed(executable(True)))
    assert (stats.captures, stats.replays, stats.eager) == (3 * REGIONS, 4 * REGIONS, 0)


def test_check_mode_finds_the_graphs_unchanged():
    relaunch.tvm.install(check=1)
    stats = compare_with_plain_vm(routed(executable(True)))
    assert (stats.checks, stats.mismatches) == (4 * REGIONS, 0)


def test_a_cpu_stream_does_not_put_a_region_out_of_order():
    with relaunch.Stream("cpu") as stream, relaunch.use_stream(stream):
        assert compare_with_plain_vm(routed(executable(True))).replays == 4 * REGIONS


def test_kernels_that_are_not_routed_run_eagerly_and_the_reason_says_how():
    vm = relax.VirtualMachine(executable(True), CPU)
    assert compare_with_plain_vm(vm).replays == 0
    assert "relaunch.tvm.route_kernels" in relaunch.tvm.cache(vm).explain()


def test_kernels_of_a_vm_with_compiled_functions_run_eagerly():
    with tvm.transform.PassContext(config={"relax.backend.use_cuda_graph": True}):
        vm = routed(relax.build(perceptron(8, 4, symbolic=True), "llvm", exec_mode="compiled"))
    assert compare_with_plain_vm(vm).replays == 0


def test_an_executable_loaded_from_a_file_is_replayed(tmp_path):
    executable(True).export_library(path := str(tmp_path / "model.so"))
    assert compare_with_plain_vm(routed(tvm.runtime.load_module(path))).replays == 4 * REGIONS


def test_host_code_in_a_region_runs_once_in_every_call_and_is_named():
    calls = []
    tvm_ffi.register_global_func("test.note", lambda x, y: calls.append(x.shape), override=True)
    vm = routed(one_region("test.note"))
    x = tvm.runtime.empty((1,))
    for _ in range(10):
        vm["main"](x, x)
    assert len(calls) == 10
    assert "calls test.note, which is host code" in relaunch.tvm.cache(vm).explain()


def test_a_graphed_function_that_runs_a_cpu_vm_is_never_stale():
    vm, plain = routed(executable(True)), relax.VirtualMachine(executable(False), CPU)
    generator = np.random.default_rng(0)
    x, w = random_tensor(generator, 8, CPU), random_tensor(generator, 16, CPU)
    main = vm["main"]
    step = relaunch.graphed(lambda x, w: main(x, w))
    with pytest.warns(relaunch.GraphWarning):
        for _ in range(5):
            x.copyfrom(random_tensor(generator, 8, CPU))
            assert same_bits(step(x, w), plain["main"](x, w))


@pytest.fixture
def collected_workers():
    """TVM never waits for the workers that it ends, and a later test would get the warning."""
    yield
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        gc.collect()


@pytest.mark.usefixtures("collected_workers")
def test_each_worker_process_of_a_disco_session_gets_the_builtins(tmp_path):
    relaunch.tvm.uninstall()
    executable(True).export_library(path := str(tmp_path / "model.so"))
    importlib.reload(_ffi_api)  # TVM 0.27 fills it in before Disco's library is loaded
    session = ProcessSession(num_workers=2, entrypoint="relaunch.tvm_worker")
    relaunch.tvm.install(session=session, strict=True, max_bytes=2**64 - 1)
    vm = session.load_vm_module(path)
    session.get_global_func("relaunch.tvm.route_kernels")(vm)
    plain = relax.VirtualMachine(executable(False), CPU)
    generator = np.random.default_rng(0)
    x, w = (session.empty((rows, 16), "float32", CPU) for rows in (8, 16))
    for _ in range(3):
        inputs = [[random_tensor(generator, rows, CPU) for rows in (8, 16)] for _ in range(2)]
        for worker, values in enumerate(inputs):
            x.debug_copy_from(worker, values[0].numpy())
            w.debug_copy_from(worker, values[1].numpy())
        result = vm["main"](x, w)
        for worker, values in enumerate(inputs):
            assert same_bits(result.debug_get_from_remote(worker), plain["main"](*values))
    stats = session.get_global_func("relaunch.tvm.stats")(vm)
    for worker in range(2):
        assert json.loads(stats.debug_get_from_remote(worker))["replays"] == 2 * REGIONS
    session.shutdown()


def test_a_c_program_installs_the_builtins(build_dir, tmp_path):
    executable(True).export_library(path := str(tmp_path / "model.so"))
    runtime = Path(tvm.__file__).parent / "lib/libtvm_runtime.so"
    command = [build_dir / "tests/c/tvm/tvm_host", relaunch.attached_tvm_ffi(), runtime, path]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "TVM's runtime is not loaded: load it before installing",
        f"16 32 48 with {2 * REGIONS} replays",
    ]


RUN_AFFINE = """
import sys, numpy as np, relaunch
if {hide_tvm}:
    sys.modules["tvm"] = None
affine = relaunch.load_module({path!r}).affine
step = relaunch.graphed(lambda x, y: affine(x, y))
x, y = np.zeros((2, 4096), np.float32)
for n in range(5):
    x[:] = n
    step(x, y)
    assert (y == 2 * n + 1).all()
assert step.stats().replays == 3
"""


def test_a_library_that_calls_tvms_runtime_loads_it_or_names_it(tmp_path, run_python):
    """It has a parallel loop, and a temporary that is too large for the stack."""
    x = te.placeholder((4096,), "float32")
    doubled = te.compute(x.shape, lambda i: x[i] * 2)
    y = te.compute(x.shape, lambda i: doubled[i] + 1, name="y")
    schedule = tvm.s_tir.Schedule(te.create_prim_func([x, y]).with_attr("global_symbol", "affine"))
    schedule.parallel(schedule.get_loops(schedule.get_sblock("y"))[0])
    path = str(tmp_path / "affine.so")
    tvm.compile(schedule.mod, "llvm").export_library(path)
    run_python(RUN_AFFINE.format(path=path, hide_tvm=False))
    failed = run_python(RUN_AFFINE.format(path=path, hide_tvm=True), check=False)
    assert "calls TVMBackendAllocWorkspace, so TVM's runtime" in failed.stderr
