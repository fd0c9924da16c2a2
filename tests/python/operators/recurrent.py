"""Recurrent layers, in each direction and with each optional input."""

from typing import Any

from .net import Net, Operand

STEPS, BATCH, DEPTH, HIDDEN = 3, 2, 6, 8


def recurrent_layers() -> Net:
    n = Net(14)
    x = n.input("x", n.uniform(STEPS, BATCH, DEPTH))
    state, cell = (n.input(name, n.uniform(2, BATCH, HIDDEN)) for name in ("state", "cell"))

    def layer(name: str, operator: str, direction: str, *states: Operand, **attributes: Any) -> None:
        directions = 2 if direction == "bidirectional" else 1
        width = HIDDEN * {"LSTM": 4, "GRU": 3, "RNN": 1}[operator]
        weights = [n.uniform(directions, width, depth) / 4 for depth in (DEPTH, HIDDEN)]
        more: list[Operand] = [n.uniform(directions, 2 * width) / 4, "", *states] if states else []
        count = 3 if operator == "LSTM" else 2
        results = n.many(
            count, operator, x, *weights, *more, direction=direction, hidden_size=HIDDEN, **attributes
        )
        for part, result in zip(["all", "state", "cell"], results, strict=False):
            n[f"{name}_{part}"] = result

    layer("lstm", "LSTM", "bidirectional", state, cell)
    layer(
        "keras",
        "LSTM",
        "reverse",
        activations=["HardSigmoid", "Tanh", "Relu"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    )
    layer("pytorch_gru", "GRU", "bidirectional", state, linear_before_reset=1)
    layer("gru", "GRU", "bidirectional", state)
    layer("rnn", "RNN", "forward")

    # With so many terms, our kernels share each sum among several threads.
    weights = [n.uniform(2, 70, depth) / 8 for depth in (DEPTH, 70)]
    n["wide"] = n("RNN", x, *weights, direction="bidirectional", hidden_size=70)
    return n


MODELS = [recurrent_layers]
