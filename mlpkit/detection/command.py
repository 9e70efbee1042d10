"""`mlpkit detect`: find faces in pictures, or train a detector on your own."""

import math
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlpkit.detection.bootstrapping import Round


def detect(words: Sequence[str]) -> int:
    """The exit status: 2 if a picture could not be read or drawn."""
    if list(words[:1]) == ["train"]:
        return _train(words[1:])
    parser = ArgumentParser(
        prog="mlpkit detect",
        description="Find faces, and print image,x,y,width,height,score for each, as CSV.",
        epilog="`mlpkit reproduce face-detection` trains a detector, and `mlpkit detect train` one on your pictures.",
    )
    parser.add_argument("model", type=_path, metavar="MODEL", help="a detector's file, or its folder")
    parser.add_argument(
        "images", type=_path, nargs="+", metavar="IMAGE", help="a picture, or a folder of them"
    )
    parser.add_argument("--draw", type=_path, metavar="DIR", help="save each picture here, with its boxes")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="SCORE",
        help="from -1 to 1; lower finds more. By default the model's",
    )
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    args = parser.parse_intermixed_args(words)

    from mlpkit.detection.file import load_detector
    from mlpkit.detection.listing import list_faces

    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    detector = load_detector(args.model).to(args.device)
    return 0 if list_faces(detector, args.images, args.threshold, args.draw) else 2


def _train(words: Sequence[str]) -> int:
    parser = ArgumentParser(prog="mlpkit detect train", description="Train a detector on your own pictures.")
    parser.add_argument(
        "positives",
        type=_path,
        metavar="POSITIVES",
        help="a folder of square crops, the face in the middle 72%%",
    )
    parser.add_argument(
        "backgrounds", type=_path, metavar="BACKGROUNDS", help="a folder of pictures with no face"
    )
    parser.add_argument("--out", type=_path, required=True, metavar="DIR", help="for model.safetensors")
    parser.add_argument("--design", default="best", help="best (the default) or lecture")
    parser.add_argument("--effort", type=float, default=1.0, help="scales the training time; 1 by default")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(words)

    from mlpkit.detection.file import check_place, save_detector
    from mlpkit.detection.training import train_detector
    from mlpkit.predictor import FILE_NAME

    file = args.out if args.out.suffix == ".safetensors" else args.out / FILE_NAME
    check_place(file)
    trained = train_detector(
        args.positives, args.backgrounds, args.design, effort=args.effort, seed=args.seed, watch=show_round
    )
    save_detector(trained.detector, file)
    found, false = trained.held_out.at(trained.detector.threshold)
    print(
        f"Saved {file}. On {trained.megapixels:.2g} megapixels of scenes made from held-out pictures, it finds "
        f"{found:.1%} of {trained.held_out.faces} faces with {false} false detections."
    )
    return 0


def show_round(done: "Round") -> None:
    rate = "" if math.isnan(done.false_rate) else f"{done.false_rate:,.0f} false windows a megapixel, "
    print(
        f"Stage {done.stage}, round {done.number} of {done.rounds}: {rate}{done.non_faces:,} non-faces kept",
        file=sys.stderr,
        flush=True,
    )


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111  As in cli.py.
