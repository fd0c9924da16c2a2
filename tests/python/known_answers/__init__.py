"""ONNX Runtime's answers for the pretrained models, which the tests hold ours to.

Tests read them with `known`. `scripts/known-answers` computes them again, with none of the product's code.
"""

import json
from pathlib import Path
from typing import Any

FILE = Path(__file__).resolve().parents[2] / "data/known-answers.json"


def known(section: str) -> Any:
    """One section of the file, such as `depth`."""
    return json.loads(FILE.read_text())[section]
