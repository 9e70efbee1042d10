"""The face detector of Rowley, Baluja and Kanade, and a cascade of MLPs that goes beyond it."""

import time
from typing import Annotated

import numpy as np

from mlpkit.data.downloads import data_root, members
from mlpkit.detection import save_detector, train_detector
from mlpkit.detection.command import show_round
from mlpkit.detection.file import check_place
from mlpkit.detection.scenes import mit_cmu
from mlpkit.detection.scoring import Curve, curve
from mlpkit.detection.training import Trained
from mlpkit.reproduce import Between, Lesson, at_least, at_most, exactly
from mlpkit.reproduce.charts import panels

# Each design's name on the page, and its file.
SYSTEMS = {
    "lecture": ("The lecture's", "lecture.safetensors"),
    "best": ("Cascade of MLPs", "model.safetensors"),
}
FALSE = (6, 24, 170)


def run(
    lesson: Lesson,
    effort: Annotated[float, Between(0.001, 10)] = 1.0,
    seed: Annotated[int, Between(0, 10**9)] = 0,
) -> None:
    folder, every = data_root() / "face-detection", lesson.sized(1, 25)
    effort = lesson.sized(effort, 0.001)
    positives, backgrounds = (
        [folder / file for file in members(folder, f"{name}/*.jpg")[::every]]
        for name in ("caltech", "scenery")
    )
    lesson.say(
        "A network looks at a window of 20×20 pixels, with the slope of the lighting taken off and the histogram "
        "made flat, and answers from -1 to +1. The window visits every position of the picture, which is then "
        f"shrunk by 1.2 and searched again. Faces are easy to list: here {len(positives):,} crops, turned, scaled and "
        "mirrored. Everything else is not. So the network is run over pictures without faces, and whatever it "
        "mistakes for one is added to its examples. That is bootstrapping."
    )
    for _, file in SYSTEMS.values():
        check_place(lesson.folder / file)
    systems, minutes = {}, {}
    for design, (_, file) in SYSTEMS.items():
        started = time.perf_counter()
        watch = (lambda _: None) if lesson.reduced else show_round
        systems[design] = train_detector(
            positives, backgrounds, design, effort=effort, seed=seed, watch=watch
        )
        minutes[design] = (time.perf_counter() - started) / 60
        save_detector(systems[design].detector, lesson.folder / file)
    _bootstrapping(lesson, systems)
    lesson.say(
        "The lecture's system has a network with two copies of the 26 receptive fields, and two with three copies "
        "that give their opinion of what the first lets pass. The cascade rejects most windows with a small network "
        "on 12×12 pixels. Two wider stages look at the edges in what is left, and a network between them moves each "
        "box onto its face. Merging and thresholds were chosen on scenes made from held-out faces and sceneries. "
        "Try it with: mlpkit detect model.safetensors photo.jpg"
    )

    if lesson.reduced:
        where, curves = "held-out scenes", {design: own.held_out for design, own in systems.items()}
    else:
        where, scenes, curves = "the 130 MIT+CMU scenes", mit_cmu(folder / "mit-cmu"), {}
        for design, own in systems.items():
            curves[design] = curve(scenes, own.detector.find_each((scene.grey for scene in scenes), -1))
    _results(lesson, where, systems, curves, minutes)

    seen = systems["lecture"].detector.stages[0].networks[0].weights[0].count_nonzero(1)
    units = [int((seen == pixels).sum()) for pixels in (100, 25)]
    claim = "After training, the first network's hidden units that see 100 pixels, and 25"
    lesson.claim("Qiu 35", claim, "4 + 6 and 16, twice over", units, exactly([20, 32]), always=True)
    rates = [done.false_rate for done in systems["lecture"].rounds if done.stage == 1][1:]
    claim = "The first network's false detections in its last round of bootstrapping, as a share of its first"
    lesson.claim("Qiu 36", claim, "bootstrapping helps", rates[-1] / max(rates[0], 1), at_most(0.5, ".1%"))
    found = [own.held_out.rate(6) for own in systems.values()]
    claim = "Held-out faces that each system finds with at most 6 false detections"
    lesson.claim("Qiu 38", claim, "it finds faces", found, at_least(0.3, ".1%"), always=True)
    claim = "The lecture's system: faces found with at most 170 false detections"
    lesson.claim("Qiu 39", claim, "77% to 90.3%", curves["lecture"].rate(170), at_least(0.8, ".1%"))
    claim = "The cascade of MLPs: faces found with at most 24 false detections"
    lesson.claim("Qiu 39", claim, "77% to 90.3%", curves["best"].rate(24), at_least(0.9, ".1%"))


def _bootstrapping(lesson: Lesson, systems: dict[str, Trained]) -> None:
    figure, both = panels("Bootstrapping", 2, "Round", "False windows a megapixel")
    for axes, (design, trained) in zip(both, systems.items(), strict=True):
        for stage in range(1, len(trained.detector.stages) + 1):
            rounds = [done for done in trained.rounds if done.stage == stage]
            axes.plot(
                [done.number for done in rounds], [done.false_rate for done in rounds], label=f"Stage {stage}"
            )
        axes.set(title=SYSTEMS[design][0], yscale="symlog")
        axes.legend()
    caption = (
        "Each round scans new views of the sceneries. A stage starts with what the one before it lets pass."
    )
    lesson.figure("bootstrapping", figure, caption)


def _results(
    lesson: Lesson,
    where: str,
    systems: dict[str, Trained],
    curves: dict[str, Curve],
    minutes: dict[str, float],
) -> None:
    figure, (axes,) = panels(
        f"Faces found in {where}", 1, "False detections in all scenes", "Faces found (%)"
    )
    rows = []
    for design, scored in curves.items():
        name, (found, false) = SYSTEMS[design][0], scored.at(systems[design].detector.threshold)
        points = np.append(0, scored.false), 100 * np.append(0, scored.hits) / scored.faces
        (line,) = axes.plot(*points, label=name, drawstyle="steps-post")
        axes.plot(false, 100 * found, "o", color=line.get_color())
        rates = [f"{scored.rate(most):.1%}" for most in FALSE]
        rows.append([name, *rates, f"{found:.1%} with {false} false", f"{minutes[design]:.1f}"])
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set(xlim=(0, None), ylim=(0, 100))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    lesson.figure(
        "curve", figure, "The whole curve, from one seed. A dot marks each system's default threshold."
    )
    header = [
        "System",
        *(f"At {most} false" for most in FALSE),
        "At its default threshold",
        "Minutes to train",
    ]
    lesson.table(f"The share of {curves['best'].faces} faces found", header, rows)
