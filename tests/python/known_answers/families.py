"""For each family of detectors: the preprocessing, and the decoding of its outputs into candidates."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .network import IMAGENET_MEAN, IMAGENET_STD, Array, run, session, stretch


@dataclass(frozen=True)
class Fitted:
    """A picture at a network's input size. It covers `size` pixels there, from `corner` on."""

    pixels: Array
    corner: Array
    size: Array
    picture_size: Array

    def to_picture(self, points: Array) -> Array:
        """Maps x and y, on the last axis, from the input's pixels to the picture's."""
        mapped: Array = (points - self.corner) * self.picture_size / self.size
        return mapped

    def into_picture(self, points: Array) -> Array:
        """The same, with points that lie outside the picture moved to its edge."""
        clipped: Array = self.to_picture(points).clip(0, self.picture_size)
        return clipped


@dataclass(frozen=True)
class Candidates:
    """A row for each candidate, in the input's pixels: x1 y1 x2 y2, and a score for each class."""

    fitted: Fitted
    boxes: Array
    scores: Array
    keypoints: Array | None = None
    # Gives a candidate's mask as logits, at the input's size.
    mask_logits: Callable[[int], Array] | None = None


# Takes a model's file and a picture.
Family = Callable[[Path, Array], Candidates]


def input_size(model: Path) -> Array:
    height, width = session(model).get_inputs()[0].shape[2:]
    return np.array([width, height])


def stretched(model: Path, picture: Array) -> Fitted:
    size = input_size(model)
    return Fitted(stretch(picture, *size), np.zeros(2), size, np.array(picture.shape[1::-1]))


def letterboxed(model: Path, picture: Array, grey: int, centred: bool) -> Fitted:
    """A centred picture's size is rounded. At the top left it is truncated, as YOLOX's is."""
    whole = input_size(model)
    picture_size = np.array(picture.shape[1::-1])
    exact = picture_size * min(whole / picture_size)
    size = (exact.round() if centred else exact).astype(int)
    corner = (whole - size) // 2 if centred else np.zeros(2, int)
    pixels = np.full((whole[1], whole[0], 3), grey, np.uint8)
    pixels[corner[1] : corner[1] + size[1], corner[0] : corner[0] + size[0]] = stretch(picture, *size)
    return Fitted(pixels, corner, size, picture_size)


def grid(side: int, strides: list[int]) -> tuple[Array, Array]:
    """For each cell of a square input, level by level and row by row: its top left corner, and its stride."""
    cells = np.array(
        [(x, y, step) for step in strides for y in range(0, side, step) for x in range(0, side, step)]
    )
    return cells[:, :2], cells[:, 2:]


def corners(centres: Array, sizes: Array) -> Array:
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def one_class_each(classes: Array, scores: Array) -> Array:
    """Scores for COCO's 80 classes, of which each row has only its own."""
    table: Array = np.eye(80)[classes.astype(int)] * scores[:, None]
    return table


def yolox(model: Path, picture: Array) -> Candidates:
    fitted = letterboxed(model, picture, grey=114, centred=False)
    [rows] = run(model, fitted.pixels[..., ::-1])
    cells, strides = grid(len(fitted.pixels), [8, 16, 32])
    boxes = corners(cells + rows[:, :2] * strides, np.exp(rows[:, 2:4]) * strides)
    scores = rows[:, 4:5] * rows[:, 5:]
    return Candidates(fitted, boxes, one_class_each(scores.argmax(1), scores.max(1)))


def from_distributions(fitted: Fitted, outputs: list[Array]) -> Candidates:
    """NanoDet and PicoDet give each level's scores, then each level's distances as 8 bins for each side."""
    levels = len(outputs) // 2
    cells, strides = grid(len(fitted.pixels), [8, 16, 32, 64][:levels])
    weights = np.exp(np.vstack(outputs[levels:]).reshape(-1, 4, 8))
    distances = weights @ np.arange(8) / weights.sum(2) * strides
    centres = cells + strides / 2
    boxes = np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])
    return Candidates(fitted, boxes, np.vstack(outputs[:levels]))


def nanodet(model: Path, picture: Array) -> Candidates:
    fitted = stretched(model, picture)
    normalised = (fitted.pixels - IMAGENET_MEAN) / IMAGENET_STD
    return from_distributions(fitted, run(model, normalised[..., ::-1]))


def picodet(model: Path, picture: Array) -> Candidates:
    fitted = stretched(model, picture)
    return from_distributions(fitted, run(model, (fitted.pixels - IMAGENET_MEAN) / IMAGENET_STD))


def deim(model: Path, picture: Array) -> Candidates:
    fitted = stretched(model, picture)
    classes, boxes, scores = run(model, fitted.pixels / 255, orig_target_sizes=fitted.size[None])
    return Candidates(fitted, boxes, one_class_each(classes, scores))


def ultraface(model: Path, picture: Array) -> Candidates:
    fitted = stretched(model, picture)
    scores, boxes = run(model, (fitted.pixels - 127.0) / 128)
    # The first class is the background.
    return Candidates(fitted, boxes * np.tile(fitted.size, 2), scores[:, 1:])


def yunet(model: Path, picture: Array) -> Candidates:
    fitted = letterboxed(model, picture, grey=0, centred=False)
    outputs = run(model, fitted.pixels[..., ::-1])
    face, objectness, offsets, points = (np.vstack(outputs[first : first + 3]) for first in (0, 3, 6, 9))
    cells, strides = grid(len(fitted.pixels), [8, 16, 32])
    boxes = corners(cells + offsets[:, :2] * strides, np.exp(offsets[:, 2:]) * strides)
    keypoints = cells[:, None] + points.reshape(-1, 5, 2) * strides[:, None]
    return Candidates(fitted, boxes, np.sqrt(face * objectness), keypoints)


def run_yolo(model: Path, picture: Array) -> tuple[Fitted, list[Array]]:
    fitted = letterboxed(model, picture, grey=114, centred=True)
    return fitted, run(model, fitted.pixels / 255)


def yolov5(model: Path, picture: Array) -> Candidates:
    fitted, [rows] = run_yolo(model, picture)
    return Candidates(fitted, corners(rows[:, :2], rows[:, 2:4]), rows[:, 4:5] * rows[:, 5:])


def yolo(model: Path, picture: Array) -> Candidates:
    """YOLOv8 and YOLO11, whose output has a column for each candidate."""
    fitted, [columns] = run_yolo(model, picture)
    return Candidates(fitted, corners(columns[:2].T, columns[2:4].T), columns[4:].T)


def yolo_end_to_end(model: Path, picture: Array) -> Candidates:
    """A row is a finished detection: its corners, its score and its class."""
    fitted, [rows] = run_yolo(model, picture)
    return Candidates(fitted, rows[:, :4], one_class_each(rows[:, 5], rows[:, 4]))


def yolo_pose(model: Path, picture: Array) -> Candidates:
    fitted, [columns] = run_yolo(model, picture)
    keypoints = columns[5:].T.reshape(-1, 17, 3)[..., :2]
    return Candidates(fitted, corners(columns[:2].T, columns[2:4].T), columns[4:5].T, keypoints)


def yolo_masks(model: Path, picture: Array) -> Candidates:
    fitted, [columns, prototypes] = run_yolo(model, picture)

    def mask_logits(candidate: int) -> Array:
        return stretch(np.tensordot(columns[84:, candidate], prototypes, 1), *input_size(model))

    return Candidates(fitted, corners(columns[:2].T, columns[2:4].T), columns[4:84].T, None, mask_logits)
