"""Write the test cases that every backend runs.

Each case is a folder OUT_DIR/SET/NAME with model.onnx, input_0.npy... and expected_0.npy...
"""

import argparse
import sys
from pathlib import Path

import architectures
import conformance
import operators

SETS = {"operators": operators.cases, "architectures": architectures.cases, "conformance": conformance.cases}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--set", choices=SETS, help="write this set only")
    parser.add_argument(
        "--outputs", type=int, default=sys.maxsize, help="split cases into parts with so many outputs at most"
    )
    arguments = parser.parse_args()
    for name in [arguments.set] if arguments.set else SETS:
        for case in SETS[name]():
            for part in case.parts(arguments.outputs):
                part.write(arguments.out_dir / name)


if __name__ == "__main__":
    main()
