"""The clients of a running server: HTTP, Python, C and ROS 2. Each gives the milliseconds of a call."""

import http.client
import importlib
import io
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from gpu.tools import ROOT, Tools, require
from interfaces.cell import FEWEST_CALLS, WARM_UP_CALLS, Cell, Lacking, NotOffered, repeat
from interfaces.features import RAW_INPUT_SHAPE

# The Python module and the ROS 2 node are those of this checkout.
CLIENTS = ROOT / "clients"
# The namespace has only loopback and its own shared memory, so DDS can reach nothing outside it.
PRIVATE_NETWORK = ["unshare", "--user", "--map-root-user", "--net", "--mount", "--ipc"]


@contextmanager
def serving(tools: Tools) -> Iterator[str]:
    """Runs `jrun serve`, and gives its address. Programs share its loaded model."""
    words = [str(tools.folder / "jrun"), "serve", "--listen", "127.0.0.1:0", "--json"]
    environment = os.environ | {"JRUN_HOME": str(tools.store)}
    log = tools.store / "serve.log"
    with (
        log.open("w") as stderr,
        subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=stderr) as server,
    ):
        try:
            assert server.stdout
            line = server.stdout.readline()
            require(line, f"the server did not start: {log.read_text()}")
            yield urlsplit(json.loads(line)["url"]).netloc
        finally:
            server.terminate()


def over_http(cell: Cell, address: str) -> float:
    feature = cell.feature
    if feature.tracks:
        raise NotOffered
    body = (cell.tensor if feature.takes_tensor else cell.scene.jpeg).read_bytes()
    with closing(http.client.HTTPConnection(address, timeout=300)) as connection:

        def post() -> bytes:
            connection.request("POST", f"/{feature.command}{feature.route}", body)
            response = connection.getresponse()
            content = response.read()
            require(response.status == 200, f"status {response.status}: {content[:300]!r}")
            return content

        ms, content = repeat(post, cell.seconds)
    if not feature.route:
        feature.check_json(json.loads(content))
    elif feature.array in ("mask", "overlay"):
        picture = Image.open(io.BytesIO(content))
        feature.check_array([picture.height, picture.width], cell.scene.size)
    else:
        feature.check_array(list(np.load(io.BytesIO(content)).shape), cell.scene.size)
    return ms


def from_python(cell: Cell) -> float:
    feature = cell.feature
    size = cell.scene.size
    frame = np.fromfile(cell.scene.pixels, np.uint8).reshape(size.height, size.width, 3)
    tensor = np.load(cell.tensor)
    if str(CLIENTS / "python") not in sys.path:
        sys.path.insert(0, str(CLIENTS / "python"))
    jrun = importlib.import_module("jrun")
    with jrun.Session(channels="rgb", store=str(cell.tools.store), start_timeout=0, timeout=300) as session:

        def predict() -> tuple[Any, Any]:
            """The answer, and the part of it that a program would read."""
            if feature.takes_tensor:
                return None, session.infer([tensor])
            answer = session.predict(frame, **feature.options)
            [stage] = answer.stages.values() if feature.command == "predict" else [answer]
            return answer, getattr(stage, feature.array or feature.key)

        ms, (answer, result) = repeat(predict, cell.seconds)
    if feature.array:
        feature.check_array(list((result[0] if feature.array == "outputs" else result).shape), size)
    else:
        feature.check_json(answer.json)
    return ms


def compile_c_client(work: Path) -> None:
    if shutil.which("cc"):
        source = Path(__file__).with_name("client.c")
        subprocess.run(["cc", "-O2", "-I", CLIENTS / "c", source, "-o", work / "client"], check=True)


def from_c(cell: Cell) -> float:
    feature = cell.feature
    size = cell.scene.size
    if not (cell.work / "client").exists():
        raise Lacking("a C compiler")
    if feature.takes_tensor:
        numbers = cell.work / "tensor.f32"
        np.load(cell.tensor).tofile(numbers)
        call = ["infer", numbers, RAW_INPUT_SHAPE[3], RAW_INPUT_SHAPE[2]]
    else:
        call = ["predict", cell.scene.pixels, size.width, size.height]
    query = "&".join(f"{name}=1" for name in feature.options)
    words = [feature.model, *call, query, cell.seconds, WARM_UP_CALLS + FEWEST_CALLS]
    result = json.loads(cell.tools.run(str(cell.work / "client"), *words))
    if feature.array:
        feature.check_array(result[feature.array], size)
    else:
        feature.check_json(result["answer"])
    return float(np.median(result["times"][WARM_UP_CALLS:]))


def through_ros(cell: Cell, python: Path | None) -> float:
    feature = cell.feature
    size = cell.scene.size
    if feature.command == "infer":
        raise NotOffered
    if not python:
        raise Lacking("rclpy")
    if not feature.topic:
        raise Lacking("vision_msgs")
    if subprocess.run([*PRIVATE_NETWORK, "true"], capture_output=True, check=False).returncode:
        raise Lacking("a network namespace")
    variables = {
        "JRUN_HOME": str(cell.tools.store),
        "JRUN_START_TIMEOUT": "0",
        "ROS_LOG_DIR": str(cell.work / "ros"),
        "PYTHONPATH": f"{CLIENTS}/python:{CLIENTS}/ros2",
        "FASTDDS_DEFAULT_PROFILES_FILE": f"{CLIENTS}/ros2/config/large_frames.xml",
    }
    camera = [
        python,
        "-P",
        Path(__file__).with_name("ros_camera.py"),
        cell.scene.pixels,
        size.width,
        size.height,
    ]
    words = [*PRIVATE_NETWORK, *camera, feature.topic, cell.seconds, WARM_UP_CALLS + FEWEST_CALLS]
    done = subprocess.run(
        list(map(str, words)), env=os.environ | variables, capture_output=True, text=True, check=False
    )
    require(done.returncode == 0, f"the camera ended with {done.returncode}: {done.stderr[-1000:]}")
    result = json.loads(done.stdout.splitlines()[-1])
    feature.check_array(result["shape"], size)
    return float(np.median(result["times"][WARM_UP_CALLS:]))
