"""The voice on NETtalk's page, from the real espeak-ng in a real browser, and the experiment's damage."""

import subprocess

import numpy as np
import pytest
import torch
from browser import PHONE, overflows

from mlpkit import MLP
from mlpkit.cli import main
from mlpkit.data.phonemes import CONSONANTS, VOWELS, ipa
from mlpkit.experiments import nettalk_damage, nettalk_hidden
from mlpkit.experiments.nettalk_voice import Mute, notation, speak
from mlpkit.reproduce import Lesson

PLAYED = """audio => new Promise((resolve, reject) => {
    audio.ontimeupdate = () => audio.currentTime > 0 && resolve(audio.duration);
    audio.play().catch(reject);
})"""


@pytest.fixture
def page(tmp_path, data_folder, visit, monkeypatch):
    """Opens a page without the figures and damage, which test_reproduce_all.py covers."""
    data_folder("nettalk")
    for owner, name in ((Lesson, "figure"), (nettalk_damage, "show"), (nettalk_hidden, "show")):
        monkeypatch.setattr(owner, name, lambda *_: None)

    def make(silent=False):
        with monkeypatch.context() as patch:
            if silent:
                patch.setattr("mlpkit.experiments.nettalk_voice.PROGRAM", "no-such-speaker")
            assert main(["reproduce", "nettalk", "--quick", "--out", str(tmp_path)]) == 0
        return visit(tmp_path / "index.html", PHONE)

    return make


def test_the_page_plays_each_stage(page, needs):
    needs(program="espeak-ng")
    shown = page()
    names = ["After 1 epoch", "After 10 epochs", "After 50 epochs", "The dictionary"]
    assert shown.locator("#nettalk-voice figcaption").all_inner_texts() == names
    assert len(set(shown.locator(".ipa").all_inner_texts())) == 4
    shown.click("#nettalk-sentence")  # A browser plays nothing before a gesture.
    players = shown.locator("audio").all()
    assert len({player.get_attribute("src") for player in players}) == 4
    assert all(3 < player.evaluate(PLAYED) < 12 for player in players)
    assert not overflows(shown)


def test_without_a_voice_the_page_says_so(page):
    shown = page(silent=True)
    assert (shown.locator("audio").count(), shown.locator(".ipa").count()) == (0, 4)
    assert "is not installed" in shown.inner_text("#nettalk-voice .note")


def test_espeak_hears_each_symbol_as_the_table_means_it(needs):
    said = [(f"h{vowel}d", ">1<") for vowel in VOWELS] + [(f"@{sound}i", "1>0") for sound in CONSONANTS]
    said += [(f"bIz{sound}", ">1<0") for sound in "LMN"]
    command = [needs(program="espeak-ng"), "-q", "-v", "en-us", "--ipa"]
    for word in said:
        heard = subprocess.run(
            [*command, notation([word])], capture_output=True, encoding="utf-8", check=True
        )
        # It marks length and stress in its own way, and taps a t between vowels.
        plain = str.maketrans("ɾ", "t", "ːˈˌ\n ")
        assert heard.stdout.translate(plain) == ipa(*word).translate(plain)


def test_a_broken_voice_is_reported(monkeypatch):
    monkeypatch.setattr("mlpkit.experiments.nettalk_voice.PROGRAM", "false")
    with pytest.raises(Mute, match="failed"):
        speak([("k@t", ">1<")])


def test_removing_units_is_cutting_their_outputs():
    network, x = MLP([5, 8, 3]), torch.eye(5)
    smaller = nettalk_damage.pruned(network, 0.25)
    kept = torch.isin(network.biases[0], smaller.biases[0])
    assert kept.sum() == 6
    torch.testing.assert_close(smaller.logits(x), network.logits(x, [None, kept.float()]))


def test_cliffs_at_different_steps_are_not_gradual():
    cliffs = np.tri(10, 11)  # Their mean is a straight slope.
    assert nettalk_damage.steepest(cliffs) == 1
    assert nettalk_damage.steepest(cliffs.mean(0, keepdims=True)) == pytest.approx(0.1)
