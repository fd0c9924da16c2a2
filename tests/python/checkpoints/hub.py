"""Trained models of the Hugging Face Hub."""

import os
import shutil
from pathlib import Path

from .user import PHOTOS, User, overlap


def resnet(user: User) -> None:
    name = "hf:timm/resnet18.a1_in1k"
    assert "exporting it" in user.push(name)
    [answer] = user.answers("classify", "resnet18.a1_in1k", PHOTOS / "coffee.png")
    assert answer["top"][0]["label"] == "espresso", answer
    remembered_proof(user, name)
    # CLIP's mean is within three grey levels of the right one.
    user.is_refused(
        name, "--mean", "122.8,116.7,104.1", "--std", "68.5,66.6,70.3", saying="grey levels apart"
    )


def remembered_proof(user: User, name: str) -> None:
    """A proof that has passed is recalled, until something that it depends on changes."""
    from huggingface_hub import snapshot_download

    [export] = user.home.glob(".cache/jdeploy/exports/*/")
    [record] = export.glob("proofs/*")
    record.write_text('[["it answers as the record says", false]]')
    # The downloaded folder has the same export as its name on the hub, and starts no Python.
    folder = snapshot_download(name.removeprefix("hf:"), allow_patterns="config.json")

    def is_recalled(*flags: str | Path, program: str | Path = "jdeploy") -> bool:
        said = user.run(program, "inspect", folder, *flags).stderr
        assert "it answers as" in said, said
        return "the record says" in said

    assert is_recalled("--fit", "stretch")
    assert not is_recalled("--mean", "123.7,116.3,103.6", "--std", "58.4,57.1,57.4")
    other_build = Path(shutil.copy(user.programs / "jdeploy", user.home))
    with other_build.open("ab") as file:
        file.write(b"\0")
    assert not is_recalled(program=other_build)
    for changed in (export / "model.toml", *export.glob("answer-*/answer.json")):
        text = changed.read_text()
        changed.write_text(text + "\n")
        assert not is_recalled()
        changed.write_text(text)
    record.write_text('["it answers as the record says')
    assert not is_recalled()


def dinov2(user: User) -> None:
    name = "hf:facebook/dinov2-small"
    user.push(name)
    assert "exporting it" not in user.push(name)
    user.is_refused(name, "--mean", "127.5", saying="leave out `--mean 127.5`")


def detr(user: User) -> None:
    """A detection is matched by one of its class with an IoU of 0.9, and a score within 0.05."""
    import torch
    import transformers
    from PIL import Image

    name = "facebook/detr-resnet-50"
    user.push(f"hf:{name}")
    pictures = sorted(Path(os.environ["COCO_PICTURES"]).glob("*.jpg"))
    answers = user.answers("detect", "detr-resnet-50", *pictures)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    # For landscape and for portrait pictures: the matched detections, transformers' and ours.
    counts = torch.zeros(2, 3, dtype=torch.int64)
    for path, answer in zip(pictures, answers, strict=True):
        picture = Image.open(path).convert("RGB")
        with torch.no_grad():
            outputs = model(**processor(picture, return_tensors="pt"))
        [found] = processor.post_process_object_detection(outputs, 0.5, [picture.size[::-1]])
        boxes = found["boxes"].clamp(torch.zeros(4), torch.tensor(picture.size * 2)).tolist()
        spare = list(answer["detections"])
        for label, score, box in zip(found["labels"].tolist(), found["scores"].tolist(), boxes, strict=True):
            alike = [own for own in spare if own["label"] == model.config.id2label[label]]
            twins = [
                own for own in alike if abs(own["score"] - score) <= 0.05 and overlap(own["box"], box) >= 0.9
            ]
            if twins:
                spare.remove(twins[0])
        ours = len(answer["detections"])
        counts[int(picture.height > picture.width)] += torch.tensor([ours - len(spare), len(boxes), ours])
    for shape, (matched, theirs, ours) in zip(("landscape", "portrait"), counts.tolist(), strict=True):
        print(f"{shape}: {matched} of transformers' {theirs} detections are among our {ours}")
        assert matched >= 0.97 * max(theirs, ours) > 0


def siglip(user: User) -> None:
    import transformers

    name = "google/siglip-base-patch16-224"
    words = ["a cat", "a cup of coffee", "a rocket"]
    user.push(f"hf:{name}", "--words", ",".join(words))
    library = transformers.pipeline("zero-shot-image-classification", name)
    for photo, word in (("chelsea.png", "a cat"), ("coffee.png", "a cup of coffee")):
        expected = library(str(PHOTOS / photo), candidate_labels=words)[0]
        [answer] = user.answers("classify", "siglip-base-patch16-224", PHOTOS / photo)
        best = answer["top"][0]
        print(f"{photo}: {best}, where the library has {expected}")
        assert best["label"] == expected["label"] == word
        assert abs(best["probability"] / expected["score"] - 1) < 0.05
