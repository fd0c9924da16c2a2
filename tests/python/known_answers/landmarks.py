"""Points on faces and hands: one of MediaPipe's detectors, a turned crop, then a network for landmarks."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from . import families
from .network import Array, read, rounded, run

NOSE = 1
WRIST = 0
INDEX_TIP = 8
# For each of COCO's pictures, the points that are known.
# In 160012 the fingertip is left out: it moves by 7 pixels when the crop moves by a fifth of one.
HANDS = {547336: [WRIST, INDEX_TIP], 160012: [WRIST], 5001: [WRIST, INDEX_TIP]}


def best_candidate(model: Path, picture: Array, lowest: int) -> tuple[float, Array, float, Array]:
    """The score, centre, side and keypoints of the best candidate. Pixels are scaled from `lowest` to 1."""
    fitted = families.letterboxed(model, picture, grey=0, centred=True)
    rows, logits = run(model, lowest + fitted.pixels / 255 * (1 - lowest))
    cells, strides = families.grid(len(fitted.pixels), [8, 16])
    anchors = np.repeat(cells + strides / 2, np.where(strides[:, 0] == 8, 2, 6), axis=0)
    best = logits.argmax()
    centre = fitted.to_picture(anchors[best] + rows[best, :2])
    side = max(rows[best, 2:4] * fitted.picture_size / fitted.size)
    keypoints = fitted.to_picture(anchors[best] + rows[best, 4:].reshape(-1, 2))
    return 1 / (1 + np.exp(-logits.max())), centre, side, keypoints


def points_in_crop(
    model: Path, picture: Array, centre: Array, side: float, right: Array, lowest: int
) -> Array:
    """The model's points in the picture's pixels, for a square crop whose rows run towards `right`."""
    size = families.input_size(model)
    x, y = right / np.linalg.norm(right) * side / size[0]
    axes = np.array([[x, -y], [y, x]])
    corner = centre - axes @ (size / 2)
    # OpenCV counts from the centre of the first pixel, and the networks from its corner.
    matrix = np.column_stack([axes, corner + axes @ [0.5, 0.5] - 0.5])
    crop = cv2.warpAffine(picture, matrix, tuple(size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    points = run(model, lowest + crop / 255 * (1 - lowest))[0].reshape(-1, 3)
    mapped: Array = points[:, :2] @ axes.T + corner
    return mapped


def faces(models: Path) -> dict[str, Any]:
    """For each portrait, the detector's score and the tip of the nose. The crop is levelled on the eyes."""
    folder = models / "cascades/face"
    answers = {}
    for name in ["a1", "a2", "b"]:
        picture = read(models / f"../data/faces/{name}.jpg")
        score, centre, side, keypoints = best_candidate(
            folder / "face_detection_short_range.onnx", picture, -1
        )
        eye_to_eye = keypoints[1] - keypoints[0]
        mesh = points_in_crop(folder / "face_landmark.onnx", picture, centre, 1.5 * side, eye_to_eye, -1)
        answers[name] = {"score": rounded(score, 2), "nose": rounded(mesh[NOSE], 1)}
    return answers


def hands(models: Path) -> dict[str, Any]:
    """For each picture, points of the best hand by their numbers. The crop has the fingers at its top."""
    folder = models / "cascades/hand"
    answers = {}
    for number, known_points in HANDS.items():
        picture = read(models / f"../coco/val/{number:012}.jpg")
        _, centre, side, keypoints = best_candidate(folder / "palm_detection_lite.onnx", picture, 0)
        wrist_to_finger = keypoints[2] - keypoints[0]
        up = wrist_to_finger / np.linalg.norm(wrist_to_finger)
        right = np.array([-up[1], up[0]])
        points = points_in_crop(
            folder / "hand_landmark_lite.onnx", picture, centre + up * side / 2, 2.6 * side, right, 0
        )
        answers[str(number)] = {str(point): rounded(points[point], 1) for point in known_points}
    return answers
