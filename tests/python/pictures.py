"""Writes picture files, and what Pillow makes of them, for the tests of `crates/vision`."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

BILINEAR = Image.Resampling.BILINEAR
ORIENTATION = 0x0112


def resizes(folder: Path) -> None:
    """`N.png`, and its raw pixels at each size and fit as `N-FIT-W-H-DEPTH.raw`."""
    rng = np.random.default_rng(1)
    for index, (width, height) in enumerate([(1, 1), (7, 5), (37, 101), (211, 64), (333, 250)]):
        picture = Image.fromarray(rng.integers(0, 256, (height, width, 3), dtype=np.uint8))
        picture.save(folder / f"{index}.png")
        for size in [(13, 9), (32, 32), (37, 101), (129, 257)]:
            fits = {
                "stretch": picture.resize(size, BILINEAR),
                "crop": ImageOps.fit(picture, size, BILINEAR),
                "letterbox": ImageOps.pad(picture, size, BILINEAR),
            }
            for fit, result in fits.items():
                stem = f"{index}-{fit}-{size[0]}-{size[1]}"
                (folder / f"{stem}-3.raw").write_bytes(result.tobytes())
                (folder / f"{stem}-1.raw").write_bytes(result.convert("L").tobytes())


def formats(folder: Path) -> None:
    """`NAME.file` in some format, and its upright RGB pixels as `NAME.ppm`."""
    colours = np.array([[[250, 10, 10], [10, 250, 10]], [[10, 10, 250], [240, 240, 20]]], dtype=np.uint8)
    picture = Image.fromarray(colours.repeat(8, axis=0).repeat(16, axis=1))

    def save(name: str, image: Image.Image, kind: str, turn: int = 1) -> None:
        exif = Image.Exif()
        exif[ORIENTATION] = turn
        path = folder / f"{name}-{kind}.file"
        image.save(path, kind, **options(kind, exif))
        ImageOps.exif_transpose(Image.open(path)).convert("RGB").save(path.with_suffix(".ppm"))

    modes = {
        "PNG": "RGB RGBA L LA P 1",
        "JPEG": "RGB L CMYK",
        "BMP": "RGB L P 1",
        "TIFF": "RGB RGBA L CMYK 1",
        "WEBP": "RGB RGBA",
        "PPM": "RGB L 1",
    }
    for kind, names in modes.items():
        for mode in names.split():
            image = picture.convert(mode)
            if mode.endswith("A"):
                image.putalpha(77)
            save(mode, image, kind)
    for turn in range(1, 9):
        for kind in ["JPEG", "PNG", "WEBP"]:
            save(f"turn{turn}", picture, kind, turn)

    grey = picture.convert("L")
    for kind in ["PNG", "TIFF"]:
        Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(folder / f"deep-{kind}.file", kind)
        grey.convert("RGB").save(folder / f"deep-{kind}.ppm")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 16).save(folder / "twelve-bits.png")


def options(kind: str, exif: Image.Exif) -> dict[str, object]:
    """What keeps a format's colours nearly exact, and its orientation."""
    known: dict[str, dict[str, object]] = {
        "JPEG": {"exif": exif, "quality": 100, "subsampling": 0},
        "PNG": {"exif": exif},
        "WEBP": {"exif": exif, "lossless": True},
    }
    return known.get(kind, {})


if __name__ == "__main__":
    {"resizes": resizes, "formats": formats}[sys.argv[1]](Path(sys.argv[2]))
