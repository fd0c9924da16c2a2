"""Exports a folder of timm's: a classifier, or a backbone that gives an embedding."""

import shutil
from pathlib import Path

import timm
import torch
from PIL import Image

from job import Job, export_module, refuse_words, write_answer, write_card


def run(job: Job) -> None:
    """Writes timm's own answer for each of the job's pictures, then the export if the job asks for one."""
    refuse_words(job)
    model = timm.create_model(f"local-dir:{job.source}", pretrained=True, exportable=True).eval()
    config = timm.data.resolve_model_data_config(model)
    if job.size:
        config["input_size"] = (config["input_size"][0], job.size[1], job.size[0])
    transform = timm.data.create_transform(**config)
    is_classifier = model.num_classes > 0

    for folder in job.answers:
        picture = Image.open(Path(folder, "picture.png"))
        pixels = transform(picture.convert("L" if config["input_size"][0] == 1 else "RGB"))[None]
        with torch.no_grad():
            output = model(pixels)[0]
        answer = {"probabilities": output.softmax(0)} if is_classifier else {"embedding": output}
        write_answer(folder, f"timm {timm.__version__}", pixels, answer)

    if job.export:
        example = torch.zeros(1, *config["input_size"])
        export_module(model, example, ["logits" if is_classifier else "embedding"], job.export)
        shutil.copyfile(Path(job.source, "config.json"), Path(job.export, "config.json"))
        write_card(
            job.export, {"task": "classify", "scores": "logits"} if is_classifier else {"task": "embed"}
        )
