"""The weather lecture's checklist: plant each fault, and see whether it is found and its remedy helps."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from mlpkit import MLP, Task, fit
from mlpkit.data.decoding import Values
from mlpkit.data.encoding import Numbers
from mlpkit.diagnosis import Case, Check, diagnose
from mlpkit.diagnosis.findings import TITLES
from mlpkit.reproduce import Lesson, at_least, at_most
from mlpkit.reproduce.charts import panels

HEALTHY: Any = {"optimizer": "sgd", "lr": 0.02, "batch_size": 1, "epochs": 100}
HELD, WRONG = 100, 10
FIRST_SEED = 200  # The checks' limits were settled on lower ones.
SHORT = {"healthy": "Healthy", "examples": "Too few examples", "coverage": "Poor coverage"}


@dataclass(frozen=True)
class Plant:
    """How a run differs from the healthy one. `shift` moves half the validation rows out of the training range."""

    words: str
    slide: int = 7
    recipe: dict[str, Any] = field(default_factory=dict)
    hidden: int = 10
    rows: int = 400
    idle_inputs: int = 0
    noise: float = 0.05
    wrong: int = 0
    shift: float = 0.0


PLANTS = {
    "healthy": Plant("Nothing"),
    "oscillation": Plant("Adam at a rate of 1", recipe={"optimizer": "adam", "lr": 1.0, "batch_size": 32}),
    "conflicts": Plant(f"{WRONG} wrong targets", wrong=WRONG),
    "saturation": Plant(
        "Adam at a rate that falls from 3 to 0",
        8,
        {"optimizer": "adam", "lr": 3.0, "batch_size": 32, "schedule": "cosine"},
    ),
    "rate": Plant("A rate of 0.3", 8, {"lr": 0.3}),
    "examples": Plant("40 rows, and 30 inputs of noise", 5, rows=40, idle_inputs=30),
    "coverage": Plant("Validation rows from further out", 8, shift=3.0),
    "overfitting": Plant(
        "40 noisy rows, 64 units, 3,000 epochs",
        6,
        {"optimizer": "adam", "lr": 0.01, "batch_size": "full", "epochs": 3000},
        hidden=64,
        rows=40,
        noise=0.8,
    ),
}


def planted(plant: Plant, seed: int) -> Case:
    """A network trained on y = sin 2a + b. The first rows are those with wrong targets."""
    generator = np.random.default_rng(seed)
    x = generator.uniform(-2, 2, (plant.rows + HELD, 2 + plant.idle_inputs))
    x[-HELD // 2 :, 1] += plant.shift
    y = (np.sin(2 * x[:, 0]) + x[:, 1] + generator.normal(0, plant.noise, len(x)))[:, None]
    y[: plant.wrong] += 5
    train, validation = np.split(np.arange(len(x)), [plant.rows])
    encoding = Numbers.learn(x, train, ("a", "b", *(f"noise {n}" for n in range(plant.idle_inputs))))
    decoding = Values.learn(y, train, ("y",))
    task = Task.from_rows(encoding.encode(x), decoding.encode(y), train, validation, [], encoding, decoding)
    network, recipe = MLP([task.inputs, plant.hidden, 1], "tanh", "linear", seed=seed), HEALTHY | plant.recipe
    result = fit(network, task.x, task.y, rows=task.train, validation_rows=task.validation, **recipe)
    return Case.of(task, network, result, may_omit=True, **recipe)


def run(lesson: Lesson) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + lesson.sized(20, 1))
    cases = {name: [planted(plant, seed) for seed in seeds] for name, plant in PLANTS.items()}
    found = {
        name: [{check.name: check for check in diagnose(case) if check.found} for case in own]
        for name, own in cases.items()
    }
    lesson.say(
        "The lecture lists what to try when a network will not learn, and `mlpkit diagnose` carries that list out. "
        "Here a 2-10-1 network learns y = sin 2a + b from 400 rows, one at a time at a rate of 0.02. Then one thing "
        f"at a time is spoiled, on each of {len(seeds)} seeds, and the checklist is not told which. Its limits "
        "were settled on other seeds of these same faults, so it may do less well on faults of other kinds."
    )
    figure, axes = panels("What each fault does to the learning curves", len(PLANTS), "Epoch", "Loss", rows=2)
    for own, (name, (case, *_)) in zip(axes, cases.items(), strict=True):
        for curve, label in (("train_loss", "Training"), ("val_loss", "Validation")):
            own.semilogy(np.arange(len(case.curves[curve])) + 1, case.curves[curve], lw=1, label=label)
        own.set(title=SHORT.get(name) or TITLES[name], ylim=(3e-4, 30))
    axes[0].legend()
    lesson.figure(
        "curves", figure, "The first seed. The curves alone do not tell every fault from the others."
    )

    rows, faults = [], [name for name in PLANTS if name != "healthy"]
    hits = {name: [own[name] for own in found[name] if name in own] for name in faults}
    helped = {
        name: sum(bool(check.remedy and check.remedy.helped) for check in hits[name]) for name in faults
    }
    for name in faults:
        others = sorted({other for own in found[name] for other in own} - {name})
        tried = _overrides(hits[name][0]) if hits[name] else ""
        rows.append(
            [PLANTS[name].words, TITLES[name], len(hits[name]), helped[name], tried, ", ".join(others)]
        )
    header = ["Planted", "Check", "Found", "Remedy helped", "The first remedy", "Also found, on some seed"]
    lesson.table(f"Of {len(seeds)} seeds", header, rows)
    for name in faults:
        if hits[name]:
            lesson.say(f"{TITLES[name]}. {hits[name][0].evidence}")

    alarms = np.mean([bool(own) for own in found["healthy"]])
    lesson.claim(
        "Examples 7",
        "Share of healthy runs with a finding",
        "the error falls",
        alarms,
        at_most(0, ".0%"),
        always=True,
    )
    for name in faults:
        shares = np.array([len(hits[name]), helped[name]]) / len(seeds)
        claim = f"{TITLES[name]}: share of seeds where it is found, and where its remedy helps"
        lesson.claim(
            f"Examples {PLANTS[name].slide}", claim, "the checklist serves", shares, at_least(0.8, ".0%")
        )
    named = torch.tensor([row for check in hits["conflicts"] for row in check.rows])
    right = int((named < WRONG).sum())
    shares = np.array([right / (WRONG * len(seeds)), right / max(len(named), 1)])
    claim = "Share of the wrong rows that are named, and of the named rows that are wrong"
    lesson.claim("Examples 7", claim, "adding back detects them", shares, at_least(0.9, ".0%"), always=True)


def _overrides(check: Check) -> str:
    changes = check.remedy.changes if check.remedy else {}
    return " ".join(f"{key}={value}".replace(" ", "") for key, value in changes.items())
