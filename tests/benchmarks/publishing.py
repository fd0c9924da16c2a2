"""The time and the peak memory of `jdeploy publish`, for 1,000 and for 10,000 boards.

usage: publishing.py FOLDER    FOLDER holds jdeploy and jrun
"""

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def publish(programs: Path, boards: int) -> tuple[float, float]:
    """The seconds and the MiB of a first publish."""
    with tempfile.TemporaryDirectory() as work:
        names = json.dumps([f"rover{number:05}" for number in range(boards)])
        entry = '[[deploy]]\nmodel = "sample"\nboards = ["@all"]\n'
        Path(work, "fleet.toml").write_text(
            f'[groups]\nall = {names}\n{entry}{entry}share = "10%"\nnote = "new"\n'
        )
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "key"], cwd=work, check=True)
        flags = ["--out=site", "--key=key", f"--target={platform.machine()}", f"--runner={programs}/jrun"]
        start = time.perf_counter()
        with subprocess.Popen(
            [programs / "jdeploy", "publish", "fleet.toml", *flags],
            cwd=work,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as child:
            _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        return time.perf_counter() - start, usage.ru_maxrss / 1024


if __name__ == "__main__":
    for count in (1_000, 10_000):
        runs = [publish(Path(sys.argv[1]).resolve(), count) for _ in range(5)]
        seconds, memory = map(statistics.median, zip(*runs, strict=True))
        print(f"{count} boards: {seconds:.3f} s and {memory:.0f} MiB, as medians of five")
