"""Whole models from TVM's compiler on the CPU: the plain Relax VM, against ours with replay."""

import sys

import numpy as np
import tvm
from sampling import ROOT, emit, interleave, options, row, statement
from tvm import relax

import relaunch.tvm

sys.path.insert(0, str(ROOT / "tests" / "integration"))
import tvm_models

LAYERS = 32
SENTENCE = "The train left late."


def compare(name, module, *args):
    plain = relax.VirtualMachine(tvm_models.compile_for("llvm", module, False), tvm.cpu())
    ours = relax.VirtualMachine(tvm_models.compile_for("llvm", module), tvm.cpu())
    relaunch.tvm.route_kernels(ours)
    functions = {"ours": ours["main"], "peer": plain["main"]}
    samples = interleave(
        **{side: statement("main(*args)", main=f, args=args) for side, f in functions.items()}
    )
    if len({function(*args).numpy().tobytes() for function in functions.values()}) != 1:
        raise RuntimeError("the results differ")
    return row(name, "the plain VM", None, samples)


def rows():
    relaunch.tvm.install(strict=True)
    generator = np.random.default_rng(0)
    x, w = (tvm_models.random_tensor(generator, n, tvm.cpu()) for n in (1, tvm_models.WIDTH))
    name = f"TVM on the CPU: {LAYERS} layers of {tvm_models.WIDTH} units"
    yield compare(name, tvm_models.perceptron(1, LAYERS), x, w)
    if not options.quick:
        module, weights, tokenize = tvm_models.minilm(most_tokens=16)
        name = "TVM on the CPU: all-MiniLM-L6-v2, one sentence"
        yield compare(name, module, tokenize(SENTENCE), *weights)


if __name__ == "__main__":
    emit(rows())
