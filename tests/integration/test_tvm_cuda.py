"""Executables from TVM's compiler, on its VM and its CUDA runtime, with our builtins or its own."""

import ctypes
import functools
import gc
import re
import threading

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax
from tvm_models import compile_for, one_region, perceptron, random_tensor

import relaunch

BUILTINS = ["vm.builtin.cuda_graph.run_or_capture", "vm.builtin.cuda_graph.get_cached_alloc"]
GPU = tvm.cuda(0)
TARGET = {"kind": "cuda", "arch": "sm_80"}


@pytest.fixture(autouse=True)
def installed(standin):
    gc.collect()
    relaunch.tvm.install()
    yield
    relaunch.tvm.uninstall()


@functools.cache
def _compiled(symbolic):
    return compile_for(TARGET, perceptron(8, 5, symbolic))


def executable(symbolic=False):
    return _compiled(symbolic)


def tensors(*rows, device=GPU):
    generator = np.random.default_rng(0)
    return [random_tensor(generator, count, device) for count in rows]


def run(vm, x, w):
    result = vm["main"](x, w)
    x.device.sync()
    return result


def trace_of(standin, vm, inputs, w):
    """What ran, with each address named by when it first appeared; and each call's launches."""
    results, launches, names = [], [], {}
    standin.trace_start()
    for x in inputs:
        before = standin.calls("cuGraphLaunch")
        results.append(run(vm, x, w))
        launches.append(standin.calls("cuGraphLaunch") - before)

    def name(match):
        is_address = int.from_bytes(bytes.fromhex(match[0]), "little") >> 32
        return names.setdefault(match[0], f"buffer{len(names)}") if is_address else match[0]

    return re.sub(r"\b[0-9a-f]{16}\b", name, standin.trace()).splitlines(), launches


@pytest.mark.parametrize(
    ("symbolic", "rows", "launches"),
    [(False, [8, 8, 8, 8], [0, 1, 1, 1]), (True, [3, 8, 3, 1, 8, 1], [0, 0, 1, 0, 1, 1])],
    ids=["static", "symbolic"],
)
def test_the_same_kernels_run_as_under_tvms_builtin(standin, symbolic, rows, launches):
    w, *inputs = tensors(16, *rows)
    ours = relax.VirtualMachine(executable(symbolic), GPU, "naive")
    relaunch.tvm.uninstall()
    theirs = relax.VirtualMachine(executable(symbolic), GPU, "naive")
    expected = trace_of(standin, theirs, inputs, w)
    assert len(expected[0]) == 5 * len(rows) and expected[1] == launches
    assert trace_of(standin, ours, inputs, w) == expected
    assert relaunch.tvm.stats(ours).graphs == len(set(rows))
    with pytest.raises(LookupError, match="has not called relaunch's builtins"):
        relaunch.tvm.stats(theirs)


def test_a_vm_whose_functions_are_compiled_is_cached_too():
    with tvm.transform.PassContext(config={"relax.backend.use_cuda_graph": True}):
        target = tvm.target.Target(TARGET, host="llvm")
        vm = relax.VirtualMachine(relax.build(perceptron(8, 5), target, exec_mode="compiled"), GPU)
    x, w = tensors(8, 16)
    for _ in range(3):
        run(vm, x, w)
    assert relaunch.tvm.stats(vm).replays == 2


def test_other_weights_are_never_served_by_the_old_graph(standin):
    vm = relax.VirtualMachine(executable(), GPU)
    x, old, new = tensors(8, 16, 16)
    for w in (old, old, new, new, old):
        standin.trace_start()
        run(vm, x, w)
        assert standin.trace().count(w.data_ptr().to_bytes(8, "little").hex()) == 5
    assert relaunch.tvm.stats(vm).replays == 3
    assert "changed address" in relaunch.tvm.cache(vm).explain()


def test_a_replay_goes_to_the_current_stream(standin):
    vm = relax.VirtualMachine(executable(), GPU)
    x, w = tensors(8, 16)
    run(vm, x, w)
    before = standin.kernels_run()
    with relaunch.Stream("cuda:0") as stream, relaunch.use_stream(stream):
        result = vm["main"](x, w)
        assert standin.kernels_run() == before
        stream.synchronize()
    assert standin.kernels_run() == before + 5 and result.shape == x.shape


def test_a_vm_on_the_second_device_has_its_graphs_there():
    vms = [relax.VirtualMachine(executable(), tvm.cuda(index)) for index in range(2)]
    inputs = [tensors(8, 16, device=tvm.cuda(index)) for index in range(2)]
    for _ in range(3):
        for vm, (x, w) in zip(vms, inputs, strict=True):
            run(vm, x, w)
    for index, vm in enumerate(vms):
        assert relaunch.tvm.stats(vm).replays == 2
        assert f"cuda:{index}" in relaunch.tvm.cache(vm).to_dot()


def test_options_and_controls_reach_each_vms_cache():
    relaunch.tvm.install(max_graphs=2, strict=True, check=2)
    vm = relax.VirtualMachine(executable(symbolic=True), GPU)
    w, *inputs = tensors(16, 1, 2, 3)
    for x in inputs[:2] * 4:
        run(vm, x, w)
    cache = relaunch.tvm.cache(vm)
    assert cache.stats().checks == 2 and cache.stats().mismatches == 0
    run(vm, inputs[2], w)
    assert cache.stats().graphs == 2
    cache.clear()
    cache.seal()
    assert relaunch.tvm.stats(vm).graphs == 0
    with pytest.raises(RuntimeError, match=r"strict.*sealed"):
        run(vm, inputs[0], w)


def test_uninstall_puts_tvms_own_functions_back():
    relaunch.tvm.uninstall()
    originals = list(map(tvm_ffi.get_global_func, BUILTINS))
    for _ in range(2):
        relaunch.tvm.install()
    assert not any(map(tvm_ffi.Function.same_as, originals, map(tvm_ffi.get_global_func, BUILTINS)))
    for _ in range(2):
        relaunch.tvm.uninstall()
    assert all(map(tvm_ffi.Function.same_as, originals, map(tvm_ffi.get_global_func, BUILTINS)))


def test_misuse_is_named():
    with pytest.raises(TypeError, match="takes 4 or 5 arguments"):
        tvm_ffi.get_global_func(BUILTINS[0])(1, 2)
    with pytest.raises(TypeError, match=r"expected a relax\.VirtualMachine or its module, not int"):
        relaunch.tvm.stats(1)
    for function in (relaunch.tvm.route_kernels, relaunch.tvm.stats):
        with pytest.raises(TypeError, match="not a Relax VM"):
            function(tvm_ffi.convert([]))
        with pytest.raises((TypeError, LookupError), match="VM"):
            function(executable())
    with pytest.raises(ValueError, match="max_graphs"):
        relaunch.tvm.install(max_graphs=0)


def copy_on_stream(to, source):
    relaunch.from_dlpack(to).copy_(relaunch.from_dlpack(source))


@tvm_ffi.register_global_func("test.copy_through_scratch", override=True)
def copy_through_scratch(x, y):
    scratch = tvm.runtime.empty(x.shape, x.dtype, x.device)
    copy_on_stream(scratch, x)
    copy_on_stream(y, scratch)
    return y


@pytest.mark.parametrize("strict", [False, True])
def test_a_function_that_allocates_falls_back_and_leaves_no_cuda_error(standin, strict):
    relaunch.tvm.install(strict=strict)
    vm = relax.VirtualMachine(one_region("test.copy_through_scratch"), GPU)
    x, y, w = tensors(8, 8, 16)
    graphs = standin.live("graph")
    for value in range(12):
        x.copyfrom(np.full(x.shape, value, "float32"))
        if strict:
            with pytest.raises(RuntimeError, match="cannot be replayed, and is strict"):
                run(vm, x, y)
        else:
            assert (run(vm, x, y).numpy() == value).all()
        assert standin.runtime.cudaPeekAtLastError() == 0
        assert tvm_ffi.get_raw_stream(GPU) == 0
    stats = relaunch.tvm.stats(vm)
    assert 1 <= stats.failures <= 4 and stats.graphs == 0
    assert (standin.live("graph"), standin.live("capture")) == (graphs, 0)
    run(relax.VirtualMachine(executable(), GPU), x, w)


def test_a_functions_own_error_keeps_its_kind_and_the_vm_goes_on():
    faults = [KeyError("no such layer")]

    @tvm_ffi.register_global_func("test.fail_once", override=True)
    def fail_once(x, y):
        if faults:
            raise faults.pop()
        copy_on_stream(y, x)

    vm = relax.VirtualMachine(one_region("test.fail_once"), GPU)
    x, y = tensors(8, 8)
    with pytest.raises(KeyError, match="no such layer"):
        run(vm, x, y)
    for _ in range(3):
        run(vm, x, y)
    assert (y.numpy() == x.numpy()).all() and relaunch.tvm.stats(vm).replays >= 1


def test_a_vm_inside_a_graphed_function_is_recorded_into_its_graph(standin):
    @tvm_ffi.register_global_func("test.copy", override=True)
    def copy(x, y):
        copy_on_stream(y, x)

    vm = relax.VirtualMachine(one_region("test.copy"), GPU)
    x, y = tensors(8, 8)
    run(vm, x, y)
    main = vm["main"]
    step = relaunch.graphed(lambda x, y: main(x, y), strict=True)
    for value in range(4):
        x.copyfrom(np.full(x.shape, value, "float32"))
        step(x, y)
        assert (y.numpy() == value).all()
    assert step.stats().replays == 2


def test_a_vms_graphs_and_storage_end_with_it(standin):
    x, w = tensors(8, 16)
    before = standin.live("memory"), standin.live("exec")
    vm = relax.VirtualMachine(executable(), GPU, "naive")
    for _ in range(2):
        run(vm, x, w)
    assert standin.live("memory") > before[0] and standin.live("exec") == before[1] + 1
    del vm
    assert (standin.live("memory"), standin.live("exec")) == before


def test_a_vm_that_ends_with_work_queued_loses_none_of_it(standin):
    x, w = tensors(8, 16)
    memory = standin.live("memory")
    vm = relax.VirtualMachine(executable(), GPU, "naive")
    before = standin.kernels_run()
    results = [vm["main"](x, w) for _ in range(3)]
    del vm
    GPU.sync()
    assert standin.kernels_run() == before + 15 and standin.sticky_error() == 0
    del results
    assert standin.live("memory") == memory


def test_a_vm_that_ends_during_a_capture_is_released_afterwards(standin):
    x, y, w = tensors(8, 8, 16)
    to_drop = [relax.VirtualMachine(executable(), GPU), None]
    run(to_drop[0], x, w)

    @tvm_ffi.register_global_func("test.copy_and_drop", override=True)
    def copy_and_drop(x, y):
        to_drop.pop()
        copy_on_stream(y, x)

    vm = relax.VirtualMachine(one_region("test.copy_and_drop"), GPU)
    before = standin.live("exec")
    for _ in range(2):
        run(vm, x, y)
    assert not to_drop and relaunch.tvm.stats(vm).replays == 1
    assert standin.live("exec") == before


def heap_bytes():
    class Heap(ctypes.Structure):
        _fields_ = [("numbers", ctypes.c_size_t * 10)]

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Heap
    numbers = mallinfo2().numbers
    return numbers[4] + numbers[7]  # mapped, and in use


@pytest.mark.parametrize("device", [GPU, tvm.cpu()], ids=["cuda", "cpu"])
def test_a_thousand_vms_share_nothing_and_leave_memory_flat(standin, device):
    if device == GPU:
        executables = [executable(symbolic) for symbolic in (False, True)]
    else:
        executables = [compile_for("llvm", perceptron(8, layers)) for layers in (4, 5)]
    x, w = tensors(8, 16, device=device)
    handles, levels = set(), []
    for count in range(1100):
        vm = relax.VirtualMachine(executables[count % 2], device, "naive")
        handles.add(relaunch.tvm.route_kernels(vm).module.__chandle__())
        for _ in range(2):
            run(vm, x, w)
        stats = relaunch.tvm.stats(vm)
        assert stats.captures == stats.replays == stats.calls / 2
        del vm
        if count in (99, 1099):
            gc.collect()
            levels.append((heap_bytes(), standin.live()))
    assert len(handles) < 1000, "no VM had the address of an earlier one"
    assert levels[1][1] == levels[0][1]
    assert levels[1][0] - levels[0][0] < 64 * 1000


def test_threads_make_run_and_drop_vms_at_once(standin):
    x, w = tensors(8, 16)
    run(relax.VirtualMachine(executable(), GPU), x, w)
    replays = []

    def work():
        for _ in range(20):
            vm = relax.VirtualMachine(executable(), GPU)
            with relaunch.Stream("cuda:0") as stream, relaunch.use_stream(stream):
                results = [vm["main"](x, w) for _ in range(5)]
                stream.synchronize()
            replays.append(relaunch.tvm.stats(vm).replays == len(results) - 1)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert replays == [True] * 80
