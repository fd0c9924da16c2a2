"""Each exporter's spelling of the operators that import recognises. An output's name starts with that."""

import math

import numpy as np

from .net import Net, Operand


def spellings() -> Net:
    n = Net(20)
    x = n.input("x", n.uniform(2, 6, 16))

    def mean(y: str) -> str:
        return n("ReduceMean", y, [-1])

    centred = n("Sub", x, mean(x))
    n["Norm_operator"] = n("LayerNormalization", x, np.ones(16))
    n["Norm_torchscript"] = n("Div", centred, n("Sqrt", n("Add", mean(n("Pow", centred, 2.0)), 1e-5)))
    variance = n("Sub", mean(n("Mul", x, x)), n("Mul", *[mean(x)] * 2))
    n["Norm_flax"] = n("Mul", centred, n("Reciprocal", n("Sqrt", n("Add", n("Max", variance, 0.0), 1e-6))))
    n["Norm_rms"] = n("Mul", x, n("Pow", n("Add", mean(n("Pow", x, 2.0)), 1e-6), -0.5))

    n["Gelu_operator"], n["Gelu_operator_tanh"] = n("Gelu", x), n("Gelu", x, approximate="tanh")
    gate = n("Add", n("Erf", n("Div", x, math.sqrt(2))), 1.0)
    n["Gelu_torchscript"] = n("Mul", n("Mul", x, gate), 0.5)
    n["Gelu_keras"] = n("Mul", n("Mul", 0.5, x), gate)
    inner = n("Mul", n("Add", x, n("Mul", n("Pow", x, 3.0), 0.044715)), math.sqrt(2 / math.pi))
    n["Gelu_cubed"] = n("Mul", x, n("Mul", n("Add", n("Tanh", inner), 1.0), 0.5))

    n["Linear_matmul"] = n("Add", n.uniform(8), n("MatMul", x, n.weights(8, 16).T))
    product = n("Gemm", n("Reshape", x, [12, 16]), n.weights(8, 16), n.uniform(8), transB=1)
    n["Linear_gemm"] = n("Reshape", product, [2, 6, 8])

    k, v = n.input("k", n.uniform(2, 5, 16)), n.input("v", n.uniform(2, 5, 8))
    scores = n("MatMul", x, n("Transpose", k, perm=[0, 2, 1]))
    n["Attention_scaled"] = n("MatMul", n("Softmax", n("Div", scores, 4.0)), v)
    weights = n("Softmax", n("Add", n("Mul", scores, 0.25), np.triu(np.full((6, 5), -np.inf), 1)))
    n["Attention_masked"] = n("MatMul", n("Where", n("IsNaN", weights), 0.0, weights), v)
    return n


def transformer_block() -> Net:
    n = Net(20)
    x = n.input("x", n.uniform(1, 10, 32))

    def linear(y: str, depth: int, channels: int) -> str:
        return n("Add", n("MatMul", y, n.weights(channels, depth).T), n.uniform(channels) / 4)

    def norm(y: str) -> str:
        return n("LayerNormalization", y, n.uniform(32, low=0.5, high=1.5), n.uniform(32) / 4)

    def heads(y: str, perm: list[int]) -> str:
        return n("Transpose", n("Reshape", linear(y, 32, 32), [1, 10, 4, 8]), perm=perm)

    y = norm(x)
    scores = n("Mul", n("MatMul", heads(y, [0, 2, 1, 3]), heads(y, [0, 2, 3, 1])), 8**-0.5)
    mixed = n("MatMul", n("Softmax", scores), heads(y, [0, 2, 1, 3]))
    x = n("Add", x, linear(n("Reshape", n("Transpose", mixed, perm=[0, 2, 1, 3]), [1, 10, 32]), 32, 32))
    n["block"] = n("Add", x, linear(n("Gelu", linear(norm(x), 32, 64)), 64, 32))
    # A picture's patches are tokens too, whose channels come first.
    patches = n("Reshape", n.conv(n.input("picture", n.uniform(1, 8, 3, 4)), 8, 32), [1, 32, 12])
    tokens = norm(n("Transpose", patches, perm=[0, 2, 1]))
    n["patches"] = n("Mul", linear(tokens, 32, 8), linear(tokens, 32, 8))
    wide = n.input("wide", n.uniform(3, 4104, low=30, high=40))
    n["long_lines_with_a_large_mean"] = n("LayerNormalization", wide, n.uniform(4104))
    return n


def attentions() -> Net:
    """Lengths and head sizes on both sides of a tile's, in each layout that tensors come in."""
    n = Net(20)

    def computed(*shape: int) -> str:
        return n("Neg", n.input(f"x{len(n.inputs)}", n.uniform(*shape)))

    def heads(tokens: int, count: int, size: int, perm: list[int]) -> str:
        return n(
            "Transpose", n("Reshape", computed(1, tokens, count * size), [1, tokens, count, size]), perm=perm
        )

    def attend(queries: str, keys: str, values: str, mask: Operand | None = None) -> str:
        scores = n("Mul", n("MatMul", queries, keys), 0.2)
        return n("MatMul", n("Softmax", scores if mask is None else n("Add", scores, mask)), values)

    rows, columns = [0, 2, 1, 3], [0, 2, 3, 1]
    queries, keys = n("Mul", heads(70, 2, 64, rows), 0.7), n("Mul", heads(133, 2, 64, columns), 0.9)
    n["three_tiles_of_keys"] = attend(queries, keys, heads(133, 2, 64, rows))
    n["whole_tiles"] = attend(computed(64, 32), computed(32, 128), computed(128, 128))
    n["two_blocks_of_queries"] = attend(computed(150, 24), computed(24, 70), computed(70, 40))
    n["odd_sizes"] = attend(computed(2, 19, 26), computed(1, 26, 7), computed(1, 7, 5))
    # Some queries see no key of the first tile, and one has them hidden by the least number, as in PyTorch.
    mask = np.tril(np.full((20, 90), -np.inf), 60)
    mask[3, :80] = np.finfo(np.float32).min
    n["masked"] = attend(computed(2, 20, 8), computed(2, 8, 90), computed(2, 90, 8), mask)
    n["wide_heads"] = attend(computed(9, 136), computed(136, 10), computed(10, 8))
    return n


def picture_attentions() -> Net:
    """Attentions that import leaves spelt out, and that our kernels take whole."""
    n = Net(20)
    x = n.conv(n.input("x", n.uniform(1, 8, 9, 10)), 8, 64)
    queries, keys, values = n.many(3, "Split", n("Reshape", x, [1, 2, 32, 90]), [8, 8, 16], axis=2)
    weights = n("Softmax", n("Mul", n("MatMul", n("Transpose", queries, perm=[0, 1, 3, 2]), keys), 0.35))
    mixed = n("MatMul", values, n("Transpose", weights, perm=[0, 1, 3, 2]))
    n["channels_first"] = n.conv(n("Reshape", mixed, [1, 32, 9, 10]), 32, 8)

    # Two pictures of three windows, with a bias for each head and a mask for each window.
    tokens = n("Neg", n.input("tokens", n.uniform(6, 2, 9, 8)))
    scores = n("Add", n("MatMul", tokens, n("Transpose", tokens, perm=[0, 1, 3, 2])), n.uniform(1, 2, 9, 9))
    mask = np.where(n.uniform(1, 3, 1, 9, 9) > 1, -100.0, 0.0)
    scores = n("Reshape", n("Add", n("Reshape", scores, [2, 3, 2, 9, 9]), mask), [6, 2, 9, 9])
    n["shifted_windows"] = n("MatMul", n("Softmax", scores), tokens)
    return n


def moved_tokens() -> Net:
    """Rearrangements that our kernels do as one gather."""
    n = Net(20)
    x = n("LayerNormalization", n.input("x", n.uniform(2, 4, 6, 16)), n.uniform(16))

    def part(y: str, axis: int, start: int, end: int) -> str:
        return n("Slice", y, [start], [end], [axis])

    def rolled(y: str, shift: int) -> str:
        for axis in (1, 2):
            y = n("Concat", part(y, axis, shift, 100), part(y, axis, 0, shift), axis=axis)
        return y

    def regrouped(y: str, split: list[int], joined: list[int]) -> str:
        return n("Reshape", n("Transpose", n("Reshape", y, split), perm=[0, 1, 3, 2, 4, 5]), joined)

    windows = n("MatMul", regrouped(rolled(x, 1), [2, 2, 2, 2, 3, 16], [8, 6, 16]), n.weights(16, 16))
    n["shifted_windows"] = n("Add", x, rolled(regrouped(windows, [2, 2, 2, 2, 3, 16], [2, 4, 6, 16]), -1))
    for half in (8, 3):
        tokens = part(x, 3, 0, 2 * half)
        turned = n("Concat", n("Neg", part(x, 3, half, 2 * half)), part(x, 3, 0, half), axis=3)
        angles = n.uniform(6, 2 * half)
        n[f"rotary_{half}"] = n("Add", n("Mul", tokens, np.cos(angles)), n("Mul", turned, np.sin(angles)))
    return n


def tiled_products() -> Net:
    n = Net(20)
    left, right = (
        n("Neg", n.input(name, n.uniform(*shape, low=-1, high=1)))
        for name, shape in [("left", (2, 70, 136)), ("right", (1, 136, 72))]
    )
    n["several_tiles"] = n("Add", n("MatMul", left, right), n.uniform(70, 1))
    turned = n("Transpose", left, perm=[0, 2, 1])
    n["both_turned"] = n("MatMul", turned, left)
    n["result_turned"] = n("Transpose", n("MatMul", n.weights(11, 70), left), perm=[0, 2, 1])
    n["odd_inputs"] = n("MatMul", n.input("a", n.uniform(9, 13)), n.input("b", n.uniform(13, 17)))
    return n


MODELS = [spellings, transformer_block, attentions, picture_attentions, moved_tokens, tiled_products]
