"""The inputs: each scene as a small and a large frame, in the form that each interface takes."""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

CROWDS = [5001, 184324, 520707, 126107]
# An enlarged photo is smoother than a camera's frame, and would be too cheap to encode and decode.
NOISE_DEVIATION = 3


@dataclass(frozen=True)
class Size:
    width: int
    height: int
    # How many photos lie side by side, and above each other.
    photos_across: int
    # The length of a folder and of a video.
    frames: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


SMALL = Size(424, 240, 1, 186)
LARGE = Size(3840, 2160, 2, 42)


def crowd(shared: Path, number: int) -> Image.Image:
    return Image.open(shared / f"coco/val/{CROWDS[number]:012}.jpg")


def cars(shared: Path, number: int) -> Image.Image:
    """The part of an upright photo that holds its number plate."""
    return Image.open(shared / f"data/plates/ccpd_{number}.jpg").crop((0, 320, 720, 725))


def bars(shared: Path, _number: int) -> Image.Image:
    return Image.open(shared / "photos/bars.png")


Photos = Callable[[Path, int], Image.Image]


@dataclass(frozen=True)
class Scene:
    """One frame, in the files of the folder `place`."""

    place: Path
    size: Size

    @property
    def jpeg(self) -> Path:
        return self.place / "frame.jpg"

    @property
    def pixels(self) -> Path:
        """The decoded JPEG, as rows of RGB with no header."""
        return self.place / "frame.rgb"

    @property
    def folder(self) -> Path:
        return self.place / "folder"

    @property
    def video(self) -> Path:
        return self.place / "video.mp4"

    def write(self, shared: Path, photos: Photos) -> None:
        shutil.rmtree(self.place, ignore_errors=True)
        self.folder.mkdir(parents=True)
        across = self.size.photos_across
        width = self.size.width // across
        height = self.size.height // across
        frame = Image.new("RGB", (self.size.width, self.size.height))
        for number in range(across * across):
            photo = photos(shared, number).convert("RGB").resize((width, height), Image.Resampling.BICUBIC)
            frame.paste(photo, (number % across * width, number // across * height))
        noise = np.random.default_rng(0).normal(0, NOISE_DEVIATION, (frame.height, frame.width, 1))
        Image.fromarray((np.asarray(frame) + noise).clip(0, 255).astype(np.uint8)).save(self.jpeg, quality=90)
        self.pixels.write_bytes(Image.open(self.jpeg).tobytes())
        for number in range(self.size.frames):
            (self.folder / f"{number}.jpg").hardlink_to(self.jpeg)
        if shutil.which("ffmpeg"):
            self.write_video()

    def write_video(self) -> None:
        """H.264 in which the frame pans slowly."""
        source = f"-v error -stream_loop -1 -f rawvideo -pix_fmt rgb24 -s {self.size} -r 30 -i"
        coding = f"-vf scroll=h=0.0005 -frames:v {self.size.frames} -pix_fmt yuv420p -preset veryfast -bf 0"
        subprocess.run(["ffmpeg", *source.split(), self.pixels, *coding.split(), self.video], check=True)
