"""A user with a home of their own, who types commands in it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

PHOTOS = Path(__file__).parents[3] / "photos"


class User:
    def __init__(self, programs: Path, home: Path) -> None:
        self.programs = programs
        self.home = home
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "JRUN_"))}
        self.variables = {**kept, "HOME": str(home), "JDEPLOY_PYTHON": sys.executable}

    def run(
        self, program: str | Path, *words: str | Path, status: int = 0
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [self.programs / program, *words],
            cwd=self.home,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, f"{words} ended with {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def push(self, model: str | Path, *flags: str | Path) -> str:
        """Pushes `model`, which must be proved against its library and go live. Gives the push's progress."""
        done = self.run("jdeploy", "push", model, "local", "--verbose", *flags)
        proofs = [line for line in done.stderr.splitlines() if "it answers as" in line]
        assert proofs and re.search(r"live.* on cpu", done.stdout, re.DOTALL), done.stdout + done.stderr
        print(*proofs, sep="\n", flush=True)
        return done.stderr

    def is_refused(self, model: str | Path, *flags: str, status: int = 1, saying: str) -> None:
        done = self.run("jdeploy", "push", model, "local", "--name", "refused", *flags, status=status)
        assert saying in done.stderr, done.stderr
        assert not (self.home / ".local/share/jrun/models/refused").exists()

    def answers(self, command: str, name: str, *words: str | Path) -> list[Any]:
        """What the deployed model `name` answers."""
        done = self.run("jrun", command, "--model", name, "--json", *words)
        return [json.loads(line) for line in done.stdout.splitlines()]


def overlap(a: list[float], b: list[float]) -> float:
    """The IoU of two boxes."""
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def enliven(network: Any, side: int) -> None:
    """Fits the batch normalisations of an untrained `network` to photos, so that its input matters."""
    import torch
    from PIL import Image
    from torchvision.transforms.functional import to_tensor

    photos = [Image.open(PHOTOS / f"{name}.png").convert("RGB") for name in ("chelsea", "coffee")]
    layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    network.eval()
    for layer in layers:
        layer.train().momentum = 1.0
    with torch.no_grad():
        network(torch.stack([to_tensor(photo.resize((side, side))) for photo in photos]))
    for layer in layers:
        # A channel that these photos leave flat would otherwise magnify every rounding error.
        layer.eval().running_var += 0.1 * layer.running_var.mean()
