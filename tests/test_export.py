import json
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

from mlpkit import MLP, RBF, InputError
from mlpkit.cli import main
from mlpkit.data.decoding import Classes, Values
from mlpkit.data.digits import BITS
from mlpkit.data.encoding import Numbers
from mlpkit.data.pixels import Photo, Pixels
from mlpkit.data.table import table
from mlpkit.export import export
from mlpkit.predictor import Part, Predictor, load

NUMBERS = Numbers(("a", "b", "c"), (1e9, 0.0, -2.0), (1.0, 3.0, 0.5))
ROWS = np.random.default_rng(0).normal(NUMBERS.mean, NUMBERS.scale, (60, 3))


def session(model, folder):
    export(model, folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])


def steep(network):
    """Untrained answers barely vary, and would hide a wrong input."""
    for name, parameter in network.named_parameters():
        parameter.data *= 4 if "weight" in name else 0.5
    return network


def single(encoding):
    return Predictor(
        [Part(encoding, steep(MLP([encoding.inputs, 9, 3], "tanh", "softmax")))], Classes((1, 2, 3))
    )


def assert_same(model, folder, raw, inputs, tolerance=2e-5):
    answers = session(model, folder).run(None, inputs)
    if model.classes is None:
        np.testing.assert_allclose(
            answers[0], model.predict(raw), atol=tolerance * max(model.decoding.scale), rtol=0
        )
    else:
        assert answers[0].tolist() == model.predict(raw).tolist()
        np.testing.assert_allclose(answers[1], model.predict_proba(raw), atol=tolerance)


@pytest.mark.parametrize(
    "decoding",
    [
        Classes((False, True)),
        Classes(("=1+1", "été", "<b>")),
        Classes((-1, 5, 7, 2**40)),
        Classes((0.5, 1.5)),
        Values(("price",), (1e9,), (100.0,)),
        Values(("u", "v"), (0.0, 5.0), (1.0, 2.0), ((0.2, None), (None, 6.0))),
    ],
    ids=lambda decoding: str(decoding.names),
)
def test_every_network_and_their_blend(tmp_path, decoding):
    count = decoding.outputs
    networks = [
        MLP([3, 8, 5, count], "relu", "linear", dropout=0.5),
        MLP([3, 8, count], "tanh", "tanh", seed=1).double(),
        MLP([3, 8, count], "sigmoid", "softmax" if count > 1 else "sigmoid", seed=2),
        MLP([3, count], seed=3),
        RBF([3, 6, count]),
    ]
    networks[-1].log_widths.data = torch.linspace(-1, 1, 6)
    parts = [Part(NUMBERS, steep(network), weight=1 + place) for place, network in enumerate(networks)]
    for some in [*([part] for part in parts), parts]:
        assert_same(Predictor(some, decoding), tmp_path, ROWS, {"x": ROWS})


@pytest.mark.parametrize("room", [4000, 1000], ids=["levels", "scores"])
def test_a_table_goes_in_as_people_write_it(tmp_path, monkeypatch, room):
    monkeypatch.setattr("mlpkit.data.tables.encoding.LEVEL_VALUES", room)
    generator = np.random.default_rng(0)
    towns = ["Gießen", "São  Paulo", "a.b (c)", "m²", "İzmir", "Na", "ΟΔΟΣ", None]
    frame = pd.DataFrame(
        {
            "prediction": generator.choice([1.5, 2.25, 7.0, 9.5, np.nan, -999], 400),
            "town": generator.choice(towns, 400),
            "zip": generator.choice(["01234", "99", "7.5"], 400),
            "sold": generator.choice(["yes", "no"], 400),
            "day": pd.Timestamp("1969-01-01") + pd.to_timedelta(generator.integers(0, 20000, 400), "h"),
            "y": generator.choice(["a", "b", "c"], 400),
        }
    )
    model = single(table(frame, "y", types={"zip": "category"}, missing=[-999, "dunno"]).encoding)
    new = frame[:60].copy()
    new.loc[:9, "town"] = [
        " GIESSEN ",
        "sa\u0303o paulo",
        "aXb (c)",
        "NA",
        "?",
        "Oslo",
        "Dunno",
        "M2",
        "",
        "Gießen.",
    ]
    new.loc[:2, "zip"], new.loc[:3, "sold"] = ["1234", "99.0", "7,5"], ["TRUE", "n", "1", ""]
    new.loc[:1, "prediction"], new.loc[2, "day"] = [1e6, -300], pd.NaT
    inputs = {name: new[name].fillna("").to_numpy(object) for name in ("town", "zip", "sold")}
    inputs["day"] = ((new["day"] - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    assert_same(model, tmp_path, new, inputs | {"prediction (input)": new["prediction"].to_numpy()})


@pytest.mark.parametrize("size", [(6, 8), (50, 37), (4, 5), (6, 20)])
def test_pictures_of_any_size(tmp_path, size):
    coarse = np.random.default_rng(0).integers(0, 256, (5, 4, 4, 3), np.uint8)
    pixels = np.stack([Image.fromarray(picture).resize(size[::-1]) for picture in coarse])
    for encoding in (Photo(6, 8, (0.4, 0.5, 0.6), (0.9,) * 3), Photo(6, 8, (0.5,), (0.8,))):
        assert_same(single(encoding), tmp_path, list(pixels), {"pixels": pixels}, 0.01)
    grey = pixels[..., 0].astype(np.float32)
    grey[0] = 77
    assert_same(single(Pixels(6, 8)), tmp_path, list(grey), {"grey": grey})


def test_drawn_characters_go_in_as_bits(tmp_path):
    drawn = [np.eye(20), np.tri(20)]
    assert_same(single(BITS), tmp_path, drawn, {"bits": BITS.encode(drawn).view(2, *BITS.shape[1:]).numpy()})


def test_a_default_run_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(
        {"b": ROWS[:, 1], "kind": ["Oak", "Elm", "Ash"] * 20, "y": np.where(ROWS[:, 1] > 0, "up", "down")}
    )
    frame.to_csv("trees.csv", index=False)
    main(["train", "task=table", "task.path=trees.csv", "task.target=y", "out=run", "tensorboard=none"])
    assert not main(["export", "run", "trees.onnx"])
    runtime = onnxruntime.InferenceSession("trees.onnx", providers=["CPUExecutionProvider"])
    answers = runtime.run(["probabilities"], {"b": ROWS[:, 1].copy(), "kind": frame["kind"].to_numpy(object)})
    np.testing.assert_allclose(answers[0], load("run").predict_proba("trees.csv"), atol=1e-5)
    assert json.loads(runtime.get_modelmeta().custom_metadata_map["classes"]) == ["down", "up"]


def test_what_cannot_be_exported_says_why(tmp_path, monkeypatch):
    own = Predictor([Part(NUMBERS, torch.nn.Linear(3, 1), "sigmoid")], Classes((0, 1)))
    with pytest.raises(InputError, match=r"torch\.onnx\.export"):
        export(own, tmp_path / "own.onnx")
    for name in ("model.safetensors", "houses.csv"):
        with pytest.raises(InputError, match=r"ends in \.onnx"):
            export(single(NUMBERS), tmp_path / name)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"mlpkit\[onnx\]"):
        export(single(NUMBERS), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
