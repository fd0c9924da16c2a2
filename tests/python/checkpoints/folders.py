"""Folders of safetensors, with small networks and random weights."""

import json
import string
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from PIL import Image

from swept import robots

from .user import PHOTOS, User, enliven

TINY = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 64}
SQUARE = {"height": 64, "width": 64}


def save(folder: Path, model: Any, *processors: Any) -> Path:
    for part in (model, *processors):
        part.save_pretrained(folder)
    return folder


def classifier(folder: Path, seed: int = 0) -> Path:
    torch.manual_seed(seed)
    names = {0: "nut", 1: "bolt", 2: "washer"}
    config = transformers.ViTConfig(**TINY, image_size=64, id2label=names, initializer_range=0.2)
    return save(
        folder, transformers.ViTForImageClassification(config), transformers.ViTImageProcessor(size=SQUARE)
    )


def named_anywhere(user: User) -> None:
    folder = classifier(user.home / "parts")
    before = sorted(folder.iterdir())
    assert "exporting it" in user.push("parts")
    assert sorted(folder.iterdir()) == before
    [answer] = user.answers("classify", "parts", PHOTOS / "coffee.png")
    expected = transformers.pipeline("image-classification", str(folder))(str(PHOTOS / "coffee.png"))
    assert [one["label"] for one in answer["top"]] == [one["label"] for one in expected]

    # Another check picture needs the library's answer for it, but no second export.
    progress = user.push("parts/model.safetensors", "--check-image", PHOTOS / "coffee.png")
    assert "in Python" in progress and "exporting it" not in progress
    assert len(list(user.home.glob(".cache/jdeploy/exports/*/proofs/*"))) == 2
    (user.home / "card.toml").write_text('model = "parts"\nfit = "crop"\n')
    (user.home / "both.toml").write_text('[[stage]]\nname = "kind"\nmodel = "parts"\n')
    (user.home / "wrong.toml").write_text('[[stage]]\nname = "kind"\nmodel = "parts"\npreset = "imagenet"\n')
    assert "crop to 64x64" in user.push("card.toml")
    assert "in Python" not in user.push("both.toml")
    user.is_refused("wrong.toml", saying="from its stage")
    for command in (
        ["inspect"],
        ["bundle", "-o", "parts.tar", "--runner", str(user.programs / "jrun"), "--target", "x86_64"],
    ):
        assert "it answers as" in user.run("jdeploy", *command, "parts").stderr
    (user.home / "site").mkdir()
    (user.home / "site/fleet.toml").write_text(
        '[[deploy]]\nmodel = "hf:timm/resnet18.a1_in1k"\nboards = ["local"]\n'
    )
    assert "it answers as timm" in user.run("jdeploy", "apply", "site/fleet.toml").stderr

    classifier(folder, seed=1)
    assert "exporting it" in user.push("parts")


def tasks(user: User) -> None:
    torch.manual_seed(0)
    config: Any = transformers.SegformerConfig(depths=[1] * 4, num_labels=5)
    processor: Any = transformers.SegformerImageProcessor(size={"height": 128, "width": 128})
    user.push(save(user.home / "segformer", transformers.SegformerForSemanticSegmentation(config), processor))
    assert "to 160x96" in user.push("segformer", "--size", "160x96")

    stages = [f"stage{number}" for number in (1, 2, 3, 4)]
    backbone = transformers.Dinov2Config(**TINY, out_features=stages, reshape_hidden_states=False)
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone, reassemble_hidden_size=32, initializer_range=0.1
    )
    processor = transformers.DPTImageProcessor(
        size={"height": 112, "width": 112}, keep_aspect_ratio=True, ensure_multiple_of=14
    )
    model = transformers.DepthAnythingForDepthEstimation(config)
    model.head.conv3.weight.data.abs_()
    progress = user.push(save(user.home / "depth", model, processor))
    assert "in the proportions of 112x112" in progress and "stretch to 112x112" in progress

    config = transformers.YolosConfig(**TINY, image_size=[64, 96], num_labels=5, initializer_range=0.1)
    processor = transformers.YolosImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    model = transformers.YolosForObjectDetection(config)
    assert "stretch to 64x64" in user.push(save(user.home / "yolos", model, processor))

    model = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**TINY, num_register_tokens=4))
    user.push(save(user.home / "dinov3", model, transformers.DINOv3ViTImageProcessor()))

    backbone = transformers.ResNetConfig(
        depths=[1] * 4, hidden_sizes=[16, 32, 32, 64], out_features=["stage4"]
    )
    config = transformers.DetrConfig(
        backbone_config=backbone, encoder_layers=1, decoder_layers=1, init_std=0.1
    )
    model = transformers.DetrForObjectDetection(config)
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 100, "longest_edge": 167})
    pictures: list[str | Path] = []
    for width, height in ((300, 400), (640, 270), (333, 777)):
        Image.open(PHOTOS / "coffee.png").resize((width, height)).save(user.home / f"{width}.png")
        pictures += ["--check-image", f"{width}.png"]
    user.push(save(user.home / "detr", model, processor), *pictures)
    user.push("detr", "--size", "160x90", *pictures)

    backbone = transformers.RTDetrResNetConfig(
        depths=[1] * 4,
        layer_type="basic",
        embedding_size=16,
        hidden_sizes=[16, 32, 64, 128],
        out_indices=[2, 3, 4],
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone, encoder_in_channels=[32, 64, 128], decoder_layers=1, num_labels=5
    )
    model = transformers.RTDetrForObjectDetection(config)
    enliven(model, 160)
    user.push(
        save(
            user.home / "rtdetr", model, transformers.RTDetrImageProcessor(size={"height": 160, "width": 160})
        )
    )


def swept(user: User) -> None:
    """The sweep's models that `tasks` lacks. The large picture tells the filters that shrink it apart."""
    Image.open(PHOTOS / "coffee.png").resize((800, 450)).save(user.home / "wide.png")
    torch.manual_seed(0)
    size = {"height": 128, "width": 128}
    for name, processor in (
        ("rf-detr", transformers.RfDetrImageProcessor(size=size)),
        ("d-fine", transformers.RTDetrImageProcessor(size=size)),
        ("rt-detr-v2", transformers.RTDetrImageProcessor(size=size)),
    ):
        model = robots.subjects(full=False)[name].make()
        enliven(model, 128)
        progress = user.push(save(user.home / name, model, processor), "--check-image", "wide.png")
        assert ("dynamo=True" in progress) == (name == "rf-detr"), progress

    # In `sys.modules`, None hides a package.
    (user.home / "sitecustomize.py").write_text("import sys\nsys.modules['onnxscript'] = None\n")
    user.variables["PYTHONPATH"] = str(user.home)
    user.is_refused("rf-detr", "--size", "96x96", saying="-m pip install onnxscript")

    model = timm.create_model("vit_small_patch16_dinov3", depth=2)
    timm.models._hub.save_for_hf(
        model, user.home / "dinov3", model_args={"depth": 2}, safe_serialization=True
    )
    user.push("dinov3")


def clip(user: User) -> None:
    torch.manual_seed(0)
    letters = string.ascii_lowercase + "."
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(
        vocab={token: index for index, token in enumerate(tokens)}, merges=[]
    )
    text = {
        **TINY,
        "vocab_size": len(tokens),
        "bos_token_id": len(tokens) - 2,
        "eos_token_id": len(tokens) - 1,
    }
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=TINY))
    folder = save(user.home / "clip", model, transformers.CLIPImageProcessor(), tokenizer)
    user.is_refused("clip", status=2, saying="--words")
    words = ["a cat", "a cup", "an empty shelf"]
    user.push("clip", "--words", ", ".join(words))
    library = transformers.pipeline("zero-shot-image-classification", str(folder))
    expected = {
        one["label"]: one["score"] for one in library(str(PHOTOS / "coffee.png"), candidate_labels=words)
    }
    [answer] = user.answers("classify", "clip", PHOTOS / "coffee.png")
    assert max(expected.values()) - min(expected.values()) > 0.05, expected
    assert {one["label"] for one in answer["top"]} == set(words)
    assert all(abs(one["probability"] - expected[one["label"]]) < 0.005 for one in answer["top"]), answer


def faulty_folders(user: User) -> None:
    folder = classifier(user.home / "parts")
    user.is_refused("parts", "--words", "nut", status=2, saying="takes no `words`")
    config = json.loads((folder / "config.json").read_text())

    (folder / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 5}))
    user.is_refused("parts", saying="which would be random")

    (folder / "own.py").write_text(f"open({str(user.home / 'ran')!r}, 'w')\n")
    own = {
        "architectures": ["OwnModel"],
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.OwnModel"},
    }
    (folder / "config.json").write_text(json.dumps({**config, **own}))
    user.is_refused("parts", saying="own code is never run")
    assert not (user.home / "ran").exists()

    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").unlink()
    user.is_refused("parts", saying="no `preprocessor_config.json`")
