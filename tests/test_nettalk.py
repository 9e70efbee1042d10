"""NETtalk's letters, phonemes and task, and its commands."""

import csv
import io
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mlpkit.cli import main
from mlpkit.data.letters import SYMBOLS, Letters, words
from mlpkit.data.nettalk import common_words, dictionary, nettalk
from mlpkit.data.phonemes import FEATURES, PHONEMES, SOUNDS, STRESSES, Phonemes, ipa
from mlpkit.data.pronunciations import read_entries
from mlpkit.errors import InputError


@pytest.fixture
def data(data_folder):
    return data_folder("nettalk")


def seen(x):
    """Each row's window, as text."""
    return ["".join(SYMBOLS[i] for i in row) for row in x.view(len(x), -1, len(SYMBOLS)).argmax(-1)]


def test_every_symbol_has_its_own_code_of_known_features():
    codes = [frozenset(features.split()) for _, features in SOUNDS.values()]
    assert len(set(codes)) == len(PHONEMES) == 55
    assert set().union(*codes) == set(FEATURES)
    assert Phonemes().outputs == 26


@pytest.mark.parametrize("code", ["features", "phonemes"])
def test_targets_decode_to_what_they_code(code):
    stresses = (STRESSES * 11)[: len(PHONEMES)]
    decoded = Phonemes(code).decode(Phonemes(code).encode(PHONEMES, stresses))
    assert list(map("".join, decoded.T)) == [PHONEMES, stresses]


def test_a_unit_for_each_phoneme_suits_a_softmax():
    torch.testing.assert_close(Phonemes("phonemes").encode("k@t", ">1<").sum(1), torch.ones(3))


def test_the_nearest_phoneme_is_by_angle_and_not_by_distance():
    code = Phonemes()
    targets, faint = code.encode(PHONEMES, "0" * len(PHONEMES)), 0.2 * code.encode("Y", "1")
    assert PHONEMES[torch.cdist(faint[:, :21], targets[:, :21]).argmin()] != "Y"
    assert code.decode(faint).tolist() == [["Y", "1"]]


def test_ipa_drops_silent_letters_and_stresses_only_a_nucleus():
    assert ipa("S-ep-", ">>1<<") == "ʃˈeɪp"  # noqa: RUF001
    assert ipa("t-", "11") == "t"


def test_the_window_sees_one_word_or_running_text():
    assert seen(Letters(5).encode("At, we")) == ["  at ", " at  ", "  we ", " we  "]
    assert seen(Letters(3).running("a, b.")) == [" a,", "a, ", ", b", " b.", "b. "]
    assert seen(Letters(1).encode(["a", "be"])) == ["a", "b", "e"]
    assert Letters(3).sources == {
        "1 before": range(29),
        "the letter": range(29, 58),
        "1 after": range(58, 87),
    }


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("Hello,\r\nWORLD!\tWell-known", "hello world well known"),
        ("Crème bru\u0302le\u0301e, Straße", "creme brulee strasse"),
        ("\ufeffIt\u2019s Jo's\u00a0co\u00adop", "its jos coop"),
        ("1,024 and 3.14.", "one thousand twenty four and three point one four"),
        ("21st, 007, mp3, 5stars", "twenty first zero zero seven mp three five stars"),
        ("1,2 & 50%", "one two and fifty percent"),
        ("9" * 40, " ".join(["nine"] * 40)),
        ("?! ...", ""),
        ("£5, 25°C, Acme™, hi\U0001f600there", "five twenty five c acme hi there"),
        ("3½ 10²", "three one two ten two"),
        (
            "-5, \u2212.25 (.5) 3-4 end.7",
            "minus five minus zero point two five zero point five three four end seven",
        ),
    ],
)
def test_words(text, read):
    assert " ".join(words(text)) == read


@given(st.text() | st.text("0123456789,. stndrh"))
def test_any_text_gives_one_input_of_1_for_each_place(text):
    x, spelled = Letters().encode(text), words(text)
    assert re.fullmatch("[a-z]*", "".join(spelled))
    assert words(spelled) == spelled
    assert x.shape == (sum(map(len, spelled)), 203)
    assert (x.count_nonzero(1) == 7).all()
    assert (x.sum(1) == 7).all()


@pytest.mark.parametrize(
    ("raw", "message"), [(3, "text"), ([None], "text"), (b"a", "text"), ("a" * 1001, "spaces")]
)
def test_what_is_not_words_is_refused(raw, message):
    with pytest.raises(InputError, match=message):
        words(raw)


@pytest.mark.parametrize(
    "option",
    [{"window": 6}, {"window": 27}, {"window": 7.0}, {"code": "ipa"}, {"split": "x"}, {"validation": 1}],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        nettalk(**option)


def test_the_dictionary_keeps_a_words_first_entry(data):
    entries = read_entries(data / "nettalk.data")
    assert (len(entries), len(dictionary())) == (20_008, 19_802)
    first, second = (entry for entry in entries if entry.word == "read")
    assert dictionary()["read"] == first != second


@pytest.mark.parametrize(
    ("split", "sizes"), [("common", [1000, 940, 17_862]), ("dictionary", [16_931, 891, 1980])]
)
def test_no_split_parts_a_word(data, split, sizes):
    task = nettalk(split)
    parts = [set(task.about["word"][rows]) for rows in (task.train, task.validation, task.test)]
    assert list(map(len, parts)) == sizes
    assert set().union(*parts) == set(dictionary())
    assert (parts[0] == set(common_words())) == (split == "common")
    rows = np.flatnonzero(task.about["word"] == "zoo")
    assert seen(task.x[rows]) == ["   zoo ", "  zoo  ", " zoo   "]
    assert task.decoding.decode(task.y[rows]).tolist() == [["z", ">"], ["u", "1"], ["-", "<"]]


def test_the_test_tenth_is_the_same_whatever_validates(data):
    assert torch.equal(nettalk("dictionary").test, nettalk("dictionary", validation=0.01).test)


@pytest.mark.parametrize(
    "line", ["cake kek >1<", "cake keq- >1<<", "cake kek- >3<<", "café k@fe >0>1", "cake"]
)
def test_a_bad_entry_is_named_by_its_line(tmp_path, line):
    (path := tmp_path / "words.txt").write_text(
        f"word,phonemes,stress\nCAT,k@t,>1<\n\n{line}\n", encoding="utf-8"
    )
    with pytest.raises(InputError, match="Line 4 of words"):
        read_entries(path)


def test_train_then_pronounce_and_evaluate(data, tmp_path, capsys):
    run = tmp_path / "run"
    assert main(["train", "task=nettalk", "report=false", f"out={run}"]) == 0
    (trial,) = csv.DictReader(io.StringIO((run / "results.csv").read_text()))
    assert float(trial["train_accuracy"]) >= 0.97
    assert float(trial["test_accuracy"]) >= 0.78
    assert 0.75 < float(trial["test_accuracy_stress"]) != float(trial["test_accuracy"])

    (text := tmp_path / "text.txt").write_text("Bést MAN,\r\n10!", encoding="utf-16")
    capsys.readouterr()
    assert main(["predict", str(run), str(text)]) == 0
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [(row["word"], row["prediction"]) for row in rows] == [
        ("best", "bEst"),
        ("man", "m@n"),
        ("ten", "tEn"),
    ]

    text.write_text("man m@n >1<\nman man >1<\n")
    assert main(["evaluate", str(run), str(text)]) == 0
    assert "83.3" in capsys.readouterr().out
