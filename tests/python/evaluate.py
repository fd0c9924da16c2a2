"""Run the model.onnx of each folder on its input_0.npy... with ONNX Runtime, and write expected_0.npy..."""

import argparse
from pathlib import Path

import numpy as np
import onnx

from case import evaluate, true_inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--check", action="store_true", help="also require that `onnx.checker` passes")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        print(folder.name, flush=True)
        model = onnx.load(folder / "model.onnx")
        if arguments.check:
            onnx.checker.check_model(model, full_check=True)
        inputs = [np.load(folder / f"input_{index}.npy") for index in range(len(true_inputs(model)))]
        for index, output in enumerate(evaluate(model, inputs)):
            np.save(folder / f"expected_{index}.npy", output)


if __name__ == "__main__":
    main()
