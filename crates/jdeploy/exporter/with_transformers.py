"""Exports a folder of transformers', with the library's own classes and never the folder's code."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image, ImageOps

import padded_detr
from job import (
    LEAST_SCORE,
    Job,
    Refusal,
    export_module,
    refuse_words,
    require,
    tell,
    write_answer,
    write_card,
)

LIBRARY = f"transformers {transformers.__version__}"
BY_HAND = "export it to ONNX yourself, and name that file"
# The sentence that the library's zero-shot pipeline puts each word in.
SENTENCE = "This is a photo of {}."
# The models that score a picture against texts, and whether each text has a score of its own.
WORD_MODELS = {"CLIPModel": False, "SiglipModel": True}


@dataclass
class Task:
    """What a model does, for the exporter and for the proof."""

    card: dict[str, Any]
    outputs: list[str]
    # From the pixels to the tensors that `outputs` names.
    forward: Callable[[Any], Any]
    # From the processor's tensors and the picture's height and width to the library's answer.
    answer: Callable[[Any, tuple[int, int]], dict[str, Any]]


@dataclass
class Geometry:
    """The export's input, and how it differs from what the processor makes."""

    width: int
    height: int
    # Whether the library's answer can be had only for a picture with the input's own proportions.
    needs_its_proportions: bool = False
    card: dict[str, Any] = field(default_factory=dict)


class Network(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, task: Task) -> None:
        super().__init__()
        self.model = model
        self.task = task

    def forward(self, pixels: Any) -> Any:
        return self.task.forward(pixels)


def load(folder: str) -> Any:
    names = json.loads(Path(folder, "config.json").read_text(encoding="utf-8")).get("architectures") or []
    if not names:
        raise Refusal("input", "its `config.json` names no `architectures`", "save it with `save_pretrained`")
    model_class: Any = getattr(transformers, names[0], None)
    if not (isinstance(model_class, type) and issubclass(model_class, transformers.PreTrainedModel)):
        raise Refusal(
            "unsupported",
            f"{LIBRARY} has no `{names[0]}`, and a model's own code is never run",
            f"upgrade transformers; or {BY_HAND}",
        )
    loader: Any = model_class
    model, report = loader.from_pretrained(
        folder, use_safetensors=True, attn_implementation="eager", output_loading_info=True
    )
    if report["missing_keys"]:
        raise Refusal(
            "input",
            f"it lacks weights such as `{min(report['missing_keys'])}`, which would be random",
            "save the whole trained model with `save_pretrained`",
        )
    return model.float().eval().requires_grad_(False)


def load_processor(folder: str) -> Any:
    if not any(Path(folder, f"{name}_config.json").is_file() for name in ("preprocessor", "processor")):
        raise Refusal(
            "input",
            "it has no `preprocessor_config.json`, so nothing says how it takes a picture",
            "for a vision model, call `save_pretrained` on its image processor too",
        )
    return transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)


def classifier(model: Any) -> Task:
    is_multilabel = model.config.problem_type == "multi_label_classification"

    def answer(inputs: Any, _: object) -> dict[str, Any]:
        logits = model(**inputs).logits[0]
        return {"probabilities": logits.sigmoid() if is_multilabel else logits.softmax(0)}

    card = {"task": "classify", "scores": "multilabel" if is_multilabel else "logits"}
    return Task(card, ["logits"], lambda pixels: model(pixel_values=pixels).logits, answer)


def detector(model: Any, processor: Any) -> Task:
    def forward(pixels: Any) -> Any:
        output = model(pixel_values=pixels)
        return output.logits, output.pred_boxes

    def answer(inputs: Any, size: tuple[int, int]) -> dict[str, Any]:
        [found] = processor.post_process_object_detection(model(**inputs), LEAST_SCORE, [size])
        rows = zip(*(found[key].tolist() for key in ("labels", "scores", "boxes")))
        return {"detections": [{"id": label, "score": score, "box": box} for label, score, box in rows]}

    is_padded = model.config.model_type in padded_detr.MODEL_TYPES
    network = padded_detr.PaddedDetr(model, processor).forward if is_padded else forward
    return Task({"task": "detect"}, ["logits", "pred_boxes"], network, answer)


def segmenter(model: Any, processor: Any) -> Task:
    def answer(inputs: Any, size: tuple[int, int]) -> dict[str, Any]:
        return {"classes": processor.post_process_semantic_segmentation(model(**inputs), [size])[0]}

    card = {"task": "segment", "scores": "logits"}
    return Task(card, ["logits"], lambda pixels: model(pixel_values=pixels).logits, answer)


def depth_estimator(model: Any, processor: Any) -> Task:
    def answer(inputs: Any, size: tuple[int, int]) -> dict[str, Any]:
        return {
            "depth": processor.post_process_depth_estimation(model(**inputs), [size])[0]["predicted_depth"]
        }

    return Task(
        {"task": "depth"}, ["depth"], lambda pixels: model(pixel_values=pixels).predicted_depth, answer
    )


def embedder(model: Any) -> Task:
    def forward(pixels: Any) -> Any:
        pooled = getattr(model(pixel_values=pixels), "pooler_output", None)
        if pooled is None:
            raise Refusal("unsupported", f"`{type(model).__name__}` gives no pooled vector", BY_HAND)
        return pooled.flatten(1)

    return Task(
        {"task": "embed"},
        ["embedding"],
        forward,
        lambda inputs, _: {"embedding": forward(inputs.pixel_values)},
    )


def word_classifier(model: Any, job: Job) -> Task:
    """The picture's side of a CLIP. The text's side runs here once, and becomes the last layer's weights."""
    if not job.words:
        raise Refusal("usage", "it has no classes of its own", 'give it yours, as in `--words "a cat,a dog"`')
    is_multilabel = WORD_MODELS[type(model).__name__]
    if Path(job.source, "spiece.model").is_file():
        require(["sentencepiece"])
    tell(step="encoding the words")
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.source, trust_remote_code=False)
    # SigLIP reads its last position, and was trained with every text padded to its full length.
    length = model.config.text_config.max_position_embeddings
    padding = {"padding": "max_length", "max_length": length} if is_multilabel else {"padding": True}
    tokens = tokenizer([SENTENCE.format(word) for word in job.words], return_tensors="pt", **padding)
    if tokens.input_ids.shape[1] > length:
        raise Refusal("usage", f"one of the words has more than its {length} tokens", "shorten the longest")
    texts = model.text_model(**tokens).pooler_output
    texts = texts if is_multilabel else model.text_projection(texts)
    weights = model.logit_scale.exp() * texts / texts.norm(dim=1, keepdim=True)

    def forward(pixels: Any) -> Any:
        vector = model.vision_model(pixel_values=pixels).pooler_output
        vector = vector if is_multilabel else model.visual_projection(vector)
        logits = (vector / vector.norm(dim=1, keepdim=True)) @ weights.T
        return logits + model.logit_bias if is_multilabel else logits

    def answer(inputs: Any, _: object) -> dict[str, Any]:
        logits = model(**inputs, **tokens).logits_per_image[0]
        return {"probabilities": logits.sigmoid() if is_multilabel else logits.softmax(0)}

    card = {"task": "classify", "scores": "multilabel" if is_multilabel else "logits", "labels": job.words}
    return Task(card, ["logits"], forward, answer)


def task_of(model: Any, processor: Any, job: Job) -> Task:
    name = type(model).__name__
    if name in WORD_MODELS:
        return word_classifier(model, job)
    refuse_words(job)
    # transformers trains a single output as a regression, unless it is told otherwise.
    problem = model.config.problem_type or ("regression" if model.config.num_labels == 1 else None)
    if name.endswith("ForImageClassification") and problem != "regression":
        return classifier(model)
    if name.endswith("ForObjectDetection") and model.main_input_name == "pixel_values":
        return detector(model, processor)
    if name.endswith("ForSemanticSegmentation"):
        return segmenter(model, processor)
    if name.endswith("ForDepthEstimation"):
        return depth_estimator(model, processor)
    if name.endswith("Model") and model.main_input_name == "pixel_values":
        return embedder(model)
    raise Refusal("unsupported", f"`{name}` does no task that is exported by itself", BY_HAND)


def padded_geometry(processor: Any, size: list[int] | None) -> Geometry:
    """An input that holds whatever DETR's processor makes, or else one of the user's `size`."""
    card = {"fit": "letterbox", "anchor": "top-left", "fill": padded_detr.BAR_LEVEL}
    bounds = dict(processor.size)
    # The bars are the runner's to add.
    processor.pad_size = None
    if not size and bounds.get("longest_edge"):
        card["shorter_side"] = bounds["shortest_edge"]
        return Geometry(bounds["longest_edge"], bounds["longest_edge"], card=card)
    if not size and bounds.get("height"):
        return Geometry(bounds["width"], bounds["height"], card={"fit": "stretch"})
    width, height = size or (bounds["max_width"], bounds["max_height"])
    processor.size = type(processor.size)(max_height=height, max_width=width)
    return Geometry(width, height, card=card)


def geometry_of(model: Any, processor: Any, size: list[int] | None) -> Geometry:
    """The export's input. Sets the `processor` to the user's `size`."""
    if model.config.model_type in padded_detr.MODEL_TYPES:
        return padded_geometry(processor, size)

    def made_of(width: int, height: int) -> list[int]:
        shape = processor(Image.new("RGB", (width, height)), return_tensors="pt").pixel_values.shape
        return [shape[-1], shape[-2]]

    keeps_proportions = made_of(640, 320) != made_of(320, 640)
    if size and made_of(*size) != size:
        processor.size = type(processor.size)(height=size[1], width=size[0])
        if made_of(*size) != size:
            raise Refusal(
                "usage", f"its processor makes no input of {size[0]}x{size[1]}", "leave the size out"
            )
    width, height = size or made_of(640, 640)
    return Geometry(width, height, keeps_proportions)


@torch.no_grad()  # type: ignore[untyped-decorator]
def run(job: Job) -> None:
    model = load(job.source)
    processor = load_processor(job.source)
    task = task_of(model, processor, job)
    geometry = geometry_of(model, processor, job.size)

    for folder in job.answers:
        path = Path(folder, "picture.png")
        picture = Image.open(path).convert("RGB")
        if geometry.needs_its_proportions:
            picture = ImageOps.fit(picture, (2 * geometry.width, 2 * geometry.height))
            picture.save(path)
        inputs = processor(picture, return_tensors="pt")
        answer = task.answer(inputs, (picture.height, picture.width))
        write_answer(
            folder, LIBRARY, inputs.pixel_values, {**answer, "cropped": geometry.needs_its_proportions}
        )

    if job.export:
        example = torch.zeros(1, inputs.pixel_values.shape[1], geometry.height, geometry.width)
        export_module(Network(model, task), example, task.outputs, job.export)
        processor.save_pretrained(job.export)
        # transformers makes up two class names for a model that has no classes.
        if task.card["task"] in ("classify", "detect", "segment") and not job.words:
            model.config.to_json_file(Path(job.export, "config.json"), use_diff=False)
        write_card(job.export, {**task.card, **geometry.card})
