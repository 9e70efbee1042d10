"""A detector beside OpenCV's cascade on the 130 MIT+CMU scenes: `python -m benchmarks.detection MODEL`.

It needs `pip install "opencv-python-headless<5"`, which ships the cascade. Both get decoded grey pictures and all
cores, and the best of several passes counts. OpenCV is timed with its own threads and with a picture a thread.
Its curve is taken by the number of neighbours, with and without lone windows, and by the last stage's weight.
The best counts.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import torch
from PIL import Image

from benchmarks.cells import cores
from benchmarks.meters import python
from benchmarks.report import figure, megabytes, print_goal, print_header, print_row, print_setting
from mlpkit.data.downloads import data_root, locate, members
from mlpkit.detection import load_detector
from mlpkit.detection.scenes import mit_cmu
from mlpkit.detection.scoring import Curve, Scene, curve

FALSE = (0, 2, 6, 12, 24, 50, 100, 170)
SCALE_STEP = 1.2


def timed(job: Callable[[], list], repeats: int) -> tuple[float, float, list]:
    """The least wall and CPU seconds, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter(), time.process_time()
        found = job()
        times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    return *np.min(times, axis=0), found


def opencv(pictures: list[np.ndarray], scenes: list[Scene], repeats: int) -> tuple[float, float, list[Curve]]:
    import cv2

    idle: SimpleQueue = SimpleQueue()  # A classifier serves one thread at a time.
    for _ in range(cores()):
        idle.put(cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt.xml"))

    def find(picture: np.ndarray, score: str = "neighbours") -> np.ndarray:
        cascade = idle.get()
        if score == "neighbours":
            boxes, scores = cascade.detectMultiScale2(picture, SCALE_STEP, 1)
        elif score == "weight":
            boxes, _, scores = cascade.detectMultiScale3(picture, SCALE_STEP, 1, outputRejectLevels=True)
        else:  # Grouping drops a window with no neighbour, unless it is given twice.
            windows = np.reshape(cascade.detectMultiScale(picture, SCALE_STEP, 0), (-1, 4))
            boxes, scores = cv2.groupRectangles(2 * windows.tolist(), 1)
        idle.put(cascade)
        return np.column_stack([np.reshape(boxes, (-1, 4)), np.ravel(scores)])

    cv2.setNumThreads(cores())
    inner = timed(lambda: list(map(find, pictures)), repeats)
    others = [[find(picture, score) for picture in pictures] for score in ("weight", "windows")]
    cv2.setNumThreads(1)
    with ThreadPoolExecutor(cores()) as pool:
        outer = timed(lambda: list(pool.map(find, pictures)), repeats)
    return (
        min(inner[0], outer[0]),
        min(inner[1], outer[1]),
        [curve(scenes, own) for own in (inner[2], *others)],
    )


def photograph(model: Path, pictures: list[np.ndarray], device: str) -> tuple[float, int, int]:
    """Seconds, peak bytes and faces for `mlpkit detect` on a 4000×3000 colour JPEG tiled with the scenes."""
    sheet = Image.new("RGB", (4000, 3000))
    for number, picture in enumerate(pictures[:48]):
        sheet.paste(Image.fromarray(picture).resize((500, 500)), (number % 8 * 500, number // 8 * 500))
    with tempfile.TemporaryDirectory() as folder:
        sheet.save(file := Path(folder, "photo.jpg"))
        words = ["detect", str(model), str(file), "--draw", folder, "--device", device]
        cost = python("-m", "mlpkit", *words)
    return cost.seconds, cost.peak, len(cost.printed.splitlines()) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="what `mlpkit reproduce face-detection` wrote")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.set_num_threads(cores())
    print_setting(args.device, ["mlpkit", "torch", "numba", "opencv-python-headless"])
    folder = locate("face-detection", data_root()) / "mit-cmu"
    scenes, detector = mit_cmu(folder), load_detector(args.model).to(args.device)
    pictures = [np.array(Image.open(folder / name).convert("L")) for name in members(folder, "images/*.gif")]

    detector.detect(np.random.default_rng(0).random((500, 500)))  # Loads the compiled loops.
    wall, cpu, found = timed(lambda: list(detector.detect_each(pictures, -1)), args.repeats)
    ours = curve(scenes, found)
    peer_wall, peer_cpu, theirs = opencv(pictures, scenes, args.repeats)
    print(f"Faces found, of {ours.faces}, by the most false detections allowed:\n")
    print_header(["", *map(str, FALSE), "Seconds", "CPU seconds"])
    for name, curves, times in (("mlpkit", [ours], (wall, cpu)), ("OpenCV", theirs, (peer_wall, peer_cpu))):
        rates = [f"{max(own.rate(most) for own in curves):.1%}" for most in FALSE]
        print_row([name, *rates, *map(figure, times)])
    print(
        "\nAt its default threshold, mlpkit finds {:.1%} with {} false.".format(*ours.at(detector.threshold))
    )
    seconds, peak, faces = photograph(args.model, pictures, args.device)
    print(
        f"`mlpkit detect --draw` finds {faces} faces in 12 megapixels in {figure(seconds)} s, start-up included.\n"
    )
    print_goal(
        "90% of the faces with at most 24 false detections", f"{ours.rate(24):.1%}", ours.rate(24) >= 0.9
    )
    print_goal("twice the speed of OpenCV's cascade", figure(peer_wall / wall, "×"), peer_wall >= 2 * wall)
    print_goal("a 12-megapixel photograph in under 2 GB", f"{megabytes(peak)} MB", peak < 2e9)


if __name__ == "__main__":
    main()
