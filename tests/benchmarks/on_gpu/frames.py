"""Time whole frames on 8 multiprocessors: a pipeline, and single models beside an earlier build.

Run it as `python -m on_gpu.frames`, with tests/benchmarks and tests/python on PYTHONPATH.
It prints one JSON line for each measure.
"""

import argparse
import dataclasses
import json
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from gpu.deploys import push
from gpu.pipelines import coco
from gpu.tools import ROOT, Tools, require
from on_gpu.bench import Bench

CROPS = 16
DETECTOR = ["yolo26n_640_fp32.onnx"]
EMBEDDER = ["osnet_x0_25.onnx", "--task", "embed", "--preset", "imagenet"]
SINGLE = {
    "classify": ["squeezenet1.1_fp32.onnx"],
    "segment": ["deeplabv3_mnv2_voc_257_nhwc.onnx", "--preset", "tf"],
    "detect": DETECTOR,
    "depth": ["tcmonodepth_192x320.onnx", "--task", "depth", "--preset", "raw"],
    "embed": EMBEDDER,
}
ON_THE_GPU = ["--backend", "cudnn", "--precision", "fp16"]
# The builds take so many turns, since a machine's speed drifts.
TURNS = 3

PIPELINE = f"""
[[stage]]
name = "people"
model = "{{models}}/{DETECTOR[0]}"
threshold = 0.1

[[stage]]
name = "looks"
model = "{{models}}/{EMBEDDER[0]}"
from = "people"
classes = ["person"]
max_crops = {CROPS}
task = "embed"
preset = "imagenet"
"""

# The job from Python: with a pipeline, or else with two models and NumPy's crops between them.
JOB = f"""
import sys, numpy, jrun
from PIL import Image
from gpu.tools import median_ms
frame = numpy.array(Image.open(sys.argv[1]))
sessions = [jrun.Session(name) for name in sys.argv[2:]]
def with_a_pipeline():
    found = sessions[0].predict(frame, "rgb").stages["people"].detections
    return [one.stages["looks"].embedding for one in found if one.stages]
def by_hand():
    found = sessions[0].predict(frame, "rgb", threshold=0.1, classes="person").detections[:{CROPS}]
    boxes = ([round(side) for side in one.box] for one in found)
    return [sessions[1].predict(frame[y:low, x:right], "rgb").embedding for x, y, right, low in boxes]
job = by_hand if len(sessions) > 1 else with_a_pipeline
assert len(job()) == {CROPS}
print(median_ms(job, lambda: None))
"""

# A 720p frame through one model, from Python.
ONE_FRAME = """
import sys, numpy, jrun
from PIL import Image
from gpu.tools import PHOTOS, median_ms
frame = numpy.tile(Image.open(PHOTOS / "chelsea.png").convert("RGB"), (3, 3, 1))[:720, :1280].copy()
session = jrun.Session(sys.argv[1])
print(median_ms(lambda: session.predict(frame, "rgb"), lambda: None, 300))
"""


def say(measure: str, **figures: Any) -> None:
    print(json.dumps({"measure": measure, **figures}), flush=True)


def python(tools: Tools, *words: object) -> str:
    paths = {"PYTHONPATH": f"{tools.store}/python:{ROOT}/tests/python", "JRUN_IDLE": "1"}
    return dataclasses.replace(tools, variables=tools.variables | paths).run(sys.executable, *words)


def pipeline(ours: Tools, baseline: Tools, picture: Path) -> None:
    figures = ours.json("jrun", "bench", "--model", "people", "--input", picture)
    networks = {(own["stage"], own["batch"]): own for own in figures["networks"]}
    require(networks["looks", CROPS]["inputs"] == CROPS, f"the picture has no {CROPS} people")
    steps = {step["name"]: step["ms"] for step in figures["stages"]}
    frame = figures["frame_ms"]["p50"]
    both = networks["people", 1]["ms"] + networks["looks", CROPS]["ms"]
    say("pipeline", frame=frame, networks=both, beyond=frame - both - steps["upload"], steps=steps)
    say("pipeline from Python", ms=float(python(ours, "-c", JOB, picture, "people")))
    say(
        "two models from the baseline's Python",
        ms=float(python(baseline, "-c", JOB, picture, "detect", "embed")),
    )


def single(builds: dict[str, Tools], name: str) -> None:
    runs: dict[str, list[Any]] = {build: [] for build in builds}
    for _ in range(TURNS):
        for build, tools in builds.items():
            runs[build].append(tools.json("jrun", "bench", "--model", name))
    for key in ("network_ms", "frame_ms", "stream_ms"):
        say(
            f"{name} {key}",
            **{b: statistics.median(run[key]["p50"] for run in own) for b, own in runs.items()},
        )
    say(
        f"{name} from Python",
        **{build: float(python(own, "-c", ONE_FRAME, name)) for build, own in builds.items()},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=ROOT / "target/release", help="the built programs")
    parser.add_argument("--baseline", type=Path, required=True, help="an earlier build's programs")
    parser.add_argument("--models", type=Path, required=True, help="the pretrained models, beside `coco`")
    parser.add_argument("--work", type=Path, required=True, help="keep the stores here")
    options = parser.parse_args()
    bench = Bench(options.bin.resolve(), options.work.resolve(), 8)
    bench.work.mkdir(parents=True, exist_ok=True)
    bench.make_libraries()
    folders = {"ours": bench.programs, "baseline": options.baseline.resolve()}
    builds = {name: Tools(folder, bench.work / name, bench.confined) for name, folder in folders.items()}
    models = options.models.resolve()
    (bench.work / "people.toml").write_text(PIPELINE.format(models=models))

    def deploy(tools: Tools) -> None:
        for name, (file, *flags) in SINGLE.items():
            push(tools, models / file, *flags, *ON_THE_GPU, "--name", name)

    piped = dataclasses.replace(builds["ours"], store=bench.work / "piped")
    with ThreadPoolExecutor() as pool:
        pushes = [pool.submit(deploy, tools) for tools in builds.values()]
        pushes.append(pool.submit(push, piped, bench.work / "people.toml", *ON_THE_GPU))
        for done in pushes:
            done.result()
    picture = bench.work / "people.ppm"
    Image.open(coco(models, 5001)).resize((1920, 1080), Image.Resampling.BICUBIC).save(picture)
    bench.attempt("the pipeline", lambda: pipeline(piped, builds["baseline"], picture))
    for name in SINGLE:
        single(builds, name)
    sys.exit(len(bench.failures))


if __name__ == "__main__":
    main()
