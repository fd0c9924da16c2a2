"""Runs our programs with a store of their own."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
PHOTOS = ROOT / "photos"


class Failure(Exception):
    """A program failed, or an answer was wrong."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Failure(complaint)


@dataclass(frozen=True)
class Tools:
    """The folder with `jrun`, `jdeploy` and `examples/gpu-suite`, and the store that they use."""

    folder: Path
    store: Path
    variables: dict[str, str] = field(default_factory=dict)

    def attempt(self, program: str, *words: object) -> subprocess.CompletedProcess[str]:
        command = [str(self.folder / program), *map(str, words)]
        environment = os.environ | {"JRUN_HOME": str(self.store)} | self.variables
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def run(self, program: str, *words: object) -> str:
        done = self.attempt(program, *words)
        require(done.returncode == 0, f"{program} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        require("gave wrong results" not in done.stderr, done.stderr)
        return done.stdout

    def json(self, program: str, *words: object) -> Any:
        return json.loads(self.run(program, *words, "--json").splitlines()[-1])
