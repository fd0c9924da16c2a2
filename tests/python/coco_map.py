"""Print pycocotools' mAP and mAP50 for a file of results: TRUTH RESULTS bbox|segm|keypoints."""

import contextlib
import sys

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def score(truth: COCO, results: object, kind: str) -> list[float]:
    """The mAP and the mAP50 of `results`, which are a list or the name of a file."""
    evaluation = COCOeval(truth, truth.loadRes(results), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return [float(figure) for figure in evaluation.stats[:2]]


def main(truth: str, results: str, kind: str) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        figures = score(COCO(truth), results, kind)
    print(figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
