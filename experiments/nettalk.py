"""Qiu's NETtalk: a 203-80-26 network learns to read English aloud."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from mlpkit import MLP, Part, Predictor, Training
from mlpkit.data.letters import Letters, words
from mlpkit.data.nettalk import common_words, dictionary, nettalk
from mlpkit.data.phonemes import CONSONANTS, NO_STRESS, PHONEMES, STRESSES, VOWELS, Phonemes, ipa
from mlpkit.data.task import Task
from mlpkit.experiments import nettalk_damage, nettalk_hidden, nettalk_voice
from mlpkit.experiments.nettalk_reading import ONLINE, amounts, first_reaching, heard, right, stream
from mlpkit.reproduce import Between, Lesson, above, at_least, exactly
from mlpkit.reproduce.charts import band, doubling, panels
from mlpkit.reproduce.measures import spread

SENTENCE = "My little brother will tell the whole story about the yellow dragon before dinner."
STAGES = (1, 2, 3, 5, 10, 20, 30, 50)
SPOKEN = (1, 10, 50)


def run(lesson: Lesson, hidden: Annotated[int, Between(4, 500)] = 80) -> None:
    task = nettalk()
    fresh = [MLP([task.inputs, hidden, task.outputs], seed=seed) for seed in range(lesson.sized(10, 1))]
    lesson.say(
        "A window of 7 letters slides over a word, and the network names the sound of the middle one. Each place "
        "has 29 inputs, for the letters, a blank, a comma and a full stop. Of the 26 outputs, 21 are features of "
        "the sound, such as voiced or nasal, and 5 mark stress and syllables. The answer is the phoneme whose "
        "features make the smallest angle with the outputs. The slides' figures come from a transcribed text that "
        "is not public, so we train on the 1,000 commonest words of Sejnowski and Rosenberg's dictionary "
        "(© 1988 Terrence J. Sejnowski, for non-commercial research) and test on the rest of it."
    )
    sizes = [task.inputs, hidden, task.outputs]
    lesson.claim(
        "Qiu 28", "Inputs, hidden units and outputs", "7 × 29, 80, 26", sizes, exactly([203, 80, 26])
    )
    stages = _learn(lesson, task, fresh)
    _read_aloud(lesson, task, {epoch: stages[epoch][0] for epoch in SPOKEN})
    _running_text(lesson, fresh)
    trained = stages[STAGES[-1]]
    nettalk_hidden.show(lesson, task, fresh, trained)
    nettalk_damage.show(lesson, task, fresh, trained)
    Predictor([Part(task.encoding, trained[0])], task.decoding).save(lesson.folder / "nettalk.safetensors")


def _learn(lesson: Lesson, task: Task, fresh: Sequence[MLP]) -> dict[int, Any]:
    """The networks after each of `STAGES` epochs."""
    x, y = task.x[task.train], task.y[task.train]
    training = Training(fresh, x, y, epochs=STAGES[-1], schedule="cosine", **ONLINE)
    stages: dict[int, Any] = {}
    for epoch in range(1, STAGES[-1] + 1):
        training.advance(1)
        if epoch in STAGES:
            stages[epoch] = training.result().networks
    known, new = (
        np.stack([right(networks, task.x[rows], task.y[rows]).mean(1) for networks in stages.values()], 1)
        for rows in (task.train, task.validation)
    )
    figure, both = panels("Learning to pronounce 1,000 words", 2, "Epoch", "Right (%)")
    for label, (axes, name) in enumerate(zip(both, ("Phonemes", "Stress and syllables"), strict=True)):
        band(axes, STAGES, 100 * known[..., label], "Training words")
        band(axes, STAGES, 100 * new[..., label], "Validation words")
        axes.set(title=name, ylim=(55, 100))
        doubling(axes, STAGES)
    caption = "A letter at a time, with momentum 0.3 and a rate that fades from 0.8."
    lesson.figure("learning", figure, f"{caption} The mean and the middle 80% of the seeds.")

    rows = task.test[:: lesson.sized(1, 10)]
    tested = right(stages[STAGES[-1]], task.x[rows], task.y[rows]).mean(1)
    parts = (("The common words", len(x), known[:, -1]), ("Test words", len(rows), tested))
    lesson.table(
        f"Letters right after 50 epochs: mean and deviation over seeds ({len(fresh)})",
        ["", "Letters", "Phoneme", "Stress"],
        [[name, f"{count:,}", *map(spread, shares.T)] for name, count, shares in parts],
    )
    claim = "Mean share of phonemes right after 50 epochs"
    lesson.claim("Qiu 29", f"{claim}: training words", "95%", known[:, -1, 0].mean(), at_least(0.97, ".1%"))
    lesson.claim("Qiu 30", f"{claim}: test words", "78%", tested[:, 0].mean(), at_least(0.78, ".1%"))
    gain, claim = known[:, -1, 0] - known[:, 0, 0], "Least gain of any seed on training words, epoch 1 to 50"
    lesson.claim("Qiu 29", claim, "it refines", gain.min(), above(0, ".1%"), always=True)
    lesson.uncheckable(
        "Qiu 29",
        "Phonemes right on training words after 10 epochs",
        "intelligible speech",
        "Only a listener can tell what is intelligible.",
        f"{known[:, STAGES.index(10), 0].mean():.1%}",
    )
    return stages


def _read_aloud(lesson: Lesson, task: Task, stages: dict[int, MLP]) -> None:
    spelled, entries = words(SENTENCE), dictionary()
    ends = list(pairwise(accumulate(map(len, spelled), initial=0)))
    versions = {}
    for epoch, places in zip(
        stages, heard(list(stages.values()), task.encoding.encode(spelled)), strict=True
    ):
        sounds, stresses = (
            "".join(PHONEMES[i] for i in places[:, 0]),
            "".join(STRESSES[i] for i in places[:, 1]),
        )
        versions[f"After {epoch} epoch{'s' * (epoch > 1)}"] = [(sounds[a:b], stresses[a:b]) for a, b in ends]
    versions["The dictionary"] = [entries[word][1:] for word in spelled]
    try:
        voices, mute = {name: nettalk_voice.speak(said) for name, said in versions.items()}, ""
    except nettalk_voice.Mute as reason:
        voices, mute = {}, str(reason)
    readings = [
        {"name": name, "ipa": " ".join(ipa(*word) for word in said), "sound": voices.get(name)}
        for name, said in versions.items()
    ]
    new = sorted(set(spelled) - set(common_words()), key=spelled.index)
    template = Path(__file__).with_name("nettalk_voice.html")
    lesson.include(template, sentence=SENTENCE, new=new, readings=readings, mute=mute)


def _running_text(lesson: Lesson, fresh: Sequence[MLP]) -> None:
    generator, entries = np.random.default_rng(0), dictionary()
    order = generator.permutation(common_words())
    gaps = generator.choice([" ", ", ", ". "], len(order), p=[0.86, 0.07, 0.07])
    pieces = [
        (
            entries[word].word + gap,
            entries[word].phonemes + gap,
            entries[word].stresses + NO_STRESS * len(gap),
        )
        for word, gap in zip(order, map(str, gaps), strict=True)
    ]
    text, phonemes, stresses = map("".join, zip(*pieces, strict=True))
    x, y = Letters().running(text), Phonemes().encode(phonemes, stresses)
    counts = amounts(lesson)
    said = np.stack([heard(own, x)[..., 0] for own in stream(fresh, x, y, np.arange(len(x)), counts)], 1)
    true = Phonemes().nearest(y)[:, 0].numpy()

    figure, (axes,) = panels("What is learned first", 1, "Symbols read", "F-score (%)")
    kinds = {"Boundaries": " ,.", "Consonants": "".join(CONSONANTS), "Vowels": "".join(VOWELS)}
    needed = {}
    for name, symbols in kinds.items():
        own = np.array([symbol in symbols for symbol in PHONEMES])
        # Counting false alarms too, a network gains nothing by answering "boundary" everywhere.
        score = 2 * ((said == true) & own[true]).sum(-1) / (own[true].sum() + own[said].sum(-1))
        band(axes, counts, 100 * score, name)
        needed[name] = first_reaching(0.8, score, counts)
    axes.set_xscale("log")
    lesson.say(
        f"Now the same words are shuffled and joined into a text of {len(text):,} symbols, with a comma or full stop "
        "here and there. New networks read it from start to end, again and again. The window sees across the "
        "gaps, and each gap must be answered with its own kind of pause."
    )
    caption = (
        "How well each kind of symbol in the text is named exactly, counting misses and false alarms alike."
    )
    lesson.figure("boundaries", figure, caption)
    lesson.table(
        "Symbols read until the F-score reaches 80%: the median seed",
        list(needed),
        [[f"{np.median(own):,.0f}" for own in needed.values()]],
    )
    lead = np.minimum(needed["Consonants"], needed["Vowels"]) / needed["Boundaries"]
    claim = (
        "Symbols read until an F-score of 80%, consonants or vowels over boundaries: the least of any seed"
    )
    lesson.claim("Qiu 29", claim, "boundaries come first", lead.min(), above(1, ".1f"))
