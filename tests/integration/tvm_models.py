"""Relax models for the tests and the benchmark of relaunch.tvm."""

import json
from pathlib import Path

import numpy as np
import tvm
from tvm import relax
from tvm.relax import op

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH = 16


def compile_for(target, module, use_graphs=True):
    with tvm.transform.PassContext(config={"relax.backend.use_cuda_graph": use_graphs}):
        return tvm.compile(module, tvm.target.Target(target, host="llvm")).jit()


def _function(parameters, body, most_rows=None):
    """The first parameter is the input, and the others are weights. `n` may be symbolic."""
    attributes = {"num_input": 1}
    if most_rows:
        attributes["tir_var_upper_bound"] = {"n": most_rows}
        attributes["relax.rewrite_cuda_graph.capture_symbolic_vars"] = ["n"]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters, attrs=attributes):
        with builder.dataflow():
            result = builder.emit_output(body(builder.emit))
        builder.emit_func_output(result)
    return builder.get()


def perceptron(rows, layers, symbolic=False):
    """main(x, w): small layers that share a weight. If `symbolic`, x has at most `rows` rows."""
    n = tvm.tirx.Var("n", "int64") if symbolic else rows
    x = relax.Var("x", relax.TensorType((n, WIDTH), "float32"))
    w = relax.Var("w", relax.TensorType((WIDTH, WIDTH), "float32"))

    def body(emit):
        hidden = x
        for _ in range(layers):
            hidden = emit(op.add(hidden, op.nn.relu(op.matmul(hidden, w))))
        return hidden

    return _function([x, w], body, rows if symbolic else None)


def random_tensor(generator, rows, device):
    return tvm.runtime.tensor(generator.normal(0, 0.1, (rows, WIDTH)).astype("float32"), device)


def minilm(most_tokens):
    """The module, whose main(tokens, *weights) embeds a sentence; its weights; and a tokenizer."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    config = json.loads(Path(hf_hub_download(MINILM, "config.json")).read_text())
    arrays = load_file(hf_hub_download(MINILM, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    arrays = {
        name: np.ascontiguousarray(array.T if "encoder" in name else array)
        for name, array in arrays.items()
        if array.dtype == np.float32 and "pooler" not in name
    }
    arrays["embeddings.position_embeddings.weight"] += arrays.pop(
        "embeddings.token_type_embeddings.weight"
    )[0]
    weights = {
        name: relax.Var(name, relax.TensorType(a.shape, "float32")) for name, a in arrays.items()
    }
    n = tvm.tirx.Var("n", "int64")
    tokens = relax.Var("tokens", relax.TensorType((n,), "int64"))
    width, heads = config["hidden_size"], config["num_attention_heads"]

    def dense(x, name):
        return op.add(op.matmul(x, weights[f"{name}.weight"]), weights[f"{name}.bias"])

    def norm(x, name):
        scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return op.nn.layer_norm(x, scale, shift, axes=-1, epsilon=config["layer_norm_eps"])

    def attention(x, name):
        query, key, value = (
            op.permute_dims(
                op.reshape(dense(x, f"{name}.{part}"), (n, heads, width // heads)), axes
            )
            for part, axes in (("query", (1, 0, 2)), ("key", (1, 2, 0)), ("value", (1, 0, 2)))
        )
        scores = op.multiply(op.matmul(query, key), relax.const((width // heads) ** -0.5))
        mixed = op.matmul(op.nn.softmax(scores), value)
        return op.reshape(op.permute_dims(mixed, (1, 0, 2)), (n, width))

    def body(emit):
        words = op.take(weights["embeddings.word_embeddings.weight"], tokens, 0, mode="clip")
        places = op.take(
            weights["embeddings.position_embeddings.weight"], op.arange(0, n), 0, mode="clip"
        )
        x = emit(norm(op.add(places, words), "embeddings"))
        for index in range(config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            mixed = dense(
                attention(x, f"{layer}.attention.self"), f"{layer}.attention.output.dense"
            )
            x = emit(norm(op.add(x, mixed), f"{layer}.attention.output"))
            wide = op.nn.gelu(dense(x, f"{layer}.intermediate.dense"))
            x = emit(norm(op.add(x, dense(wide, f"{layer}.output.dense")), f"{layer}.output"))
        return op.mean(x, axis=0)

    def tokenize(sentence):
        return tvm.runtime.tensor(np.array(tokenizer.encode(sentence).ids, "int64"))

    module = _function([tokens, *weights.values()], body, most_tokens)
    return module, [tvm.runtime.tensor(array) for array in arrays.values()], tokenize


def one_region(*callees):
    """main(x, y), whose one region calls each global function with x and y, and returns the last
    result. Written in bytecode, since the compiler would keep such calls out of a region."""
    builder = relax.ExecBuilder()
    x, y, args, result = map(builder.r, range(4))
    with builder.function("region", num_inputs=2):
        for callee in callees:
            builder.emit_call(callee, [x, y], dst=result)
        builder.emit_ret(result)
    with builder.function("main", num_inputs=2):
        builder.emit_call("vm.builtin.make_tuple", [x, y], dst=args)
        builder.emit_call(
            "vm.builtin.cuda_graph.run_or_capture",
            [builder.vm_state(), builder.f("region"), args, builder.imm(0)],
            dst=result,
        )
        builder.emit_ret(result)
    return builder.get()
