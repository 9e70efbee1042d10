"""The built-in tasks, on the real files."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

from mlpkit.data.digits import digits
from mlpkit.data.faces import faces
from mlpkit.data.optdigits import optdigits
from mlpkit.data.vowels import vowels
from mlpkit.errors import InputError


def counts(task):
    return len(task.train), len(task.validation), len(task.test)


def test_digits_draw_a_split_for_each_seed_and_share_their_data():
    first, again, second = digits(0), digits(0), digits(1)
    assert (counts(first), first.image_shape, first.outputs) == ((1258, 180, 359), (1, 9, 9), 10)
    assert first.x.unique().tolist() == [0, 1]
    assert first.x is second.x
    assert torch.equal(first.test, again.test)
    assert not torch.equal(first.test, second.test)
    assert torch.equal(first.encoding.encode(load_digits().images[5]), first.x[5:6])


def test_optdigits_test_on_the_new_writers(data_folder):
    data_folder("optdigits")
    task = optdigits(3)
    assert (counts(task), task.inputs) == ((3441, 382, 1797), 81)
    # scikit-learn's digits are the same writers' in the same order.
    assert task.y[task.test].tolist() == load_digits().target.tolist()
    same = (task.x[task.test] == digits().x).float().mean()
    assert same > 0.15 + (task.x[task.test] == digits().x.roll(1, 0)).float().mean()


def test_faces_follow_the_lists(data_folder):
    folder = data_folder("faces")
    task = faces()
    assert (counts(task), task.image_shape) == ((277, 139, 208), (1, 30, 32))
    names = sorted((folder / "all_test2.list").read_text().split())
    assert torch.equal(task.encoding.encode(sorted(folder.glob("faces/*/*_4.pgm"))), task.x)
    assert task.decoding.decode(task.y[task.test]).tolist() == [name.split("_")[1] for name in names]


def test_faces_have_four_targets(data_folder):
    data_folder("faces")
    assert faces("pose").decoding.names == ("left", "right", "straight", "up")
    assert faces("expression").decoding.names == ("angry", "happy", "neutral", "sad")
    assert (faces("sunglasses").decoding.names, faces("sunglasses").outputs) == (("open", "sunglasses"), 1)
    assert faces("person").outputs == 20


def test_faces_by_people_keep_each_person_in_one_part(data_folder):
    data_folder("faces")
    task, who = faces(split="people", split_seed=5), faces("person")
    parts = [set(who.decoding.decode(who.y[rows])) for rows in (task.train, task.validation, task.test)]
    assert parts[2] == {"bpm", "danieln", "kk49", "phoebe", "tammo"}
    assert ([len(part) for part in parts], len(set.union(*parts))) == ([12, 3, 5], 20)


def test_vowels_split_by_speaker_and_scale_without_the_test_speakers(data_folder):
    data_folder("vowels")
    task = vowels(split_seed=2)
    speaker = np.arange(1520) // 20 + 1
    assert (counts(task), task.outputs, task.input_names) == ((640, 120, 760), 10, ("F1", "F2"))
    assert set(speaker[task.test]) == set(range(2, 77, 2))
    assert not set(speaker[task.train]) & set(speaker[task.validation])
    np.testing.assert_allclose(task.x[speaker % 2 == 1].mean(0), 0, atol=1e-6)
    np.testing.assert_allclose(task.raw_units(task.x[0]), [240, 2280], atol=0.01)
    assert task.decoding.decode(task.y[:3]).tolist() == ["IY", "IY", "IH"]
    assert vowels(["f1", "F2"]).x is task.x
    np.testing.assert_allclose(
        vowels("all").raw_units(vowels([0, 1, 2, 3]).x[0]), [160, 240, 2280, 2850], atol=0.01
    )


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (faces, {"target": "mood"}, "target must be one of person, pose"),
        (faces, {"split": "random"}, "split must be one of lists, people"),
        (faces, {"target": "person", "split": "people"}, "never seen"),
        (vowels, {"formants": [1, 4]}, "from 0 to 3"),
        (vowels, {"formants": [1, 1]}, "different numbers"),
        (vowels, {"formants": []}, "formants must be"),
        (digits, {"split_seed": 0.5}, "whole number"),
    ],
)
def test_impossible_options_are_refused(build, arguments, message):
    with pytest.raises(InputError, match=message):
        build(**arguments)
