"""NETtalk, the weather, ensembles of seeds, warps and receptive fields, from the command line."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sweeping import column, in_empty_folder, outcome, run, sweep, table, train  # noqa: F401

from mlpkit import Predictor, load
from mlpkit.cli import main
from mlpkit.data import weather
from mlpkit.data.digits import digits
from mlpkit.errors import InputError


def printed(capsys, *words):
    capsys.readouterr()
    assert main(words) == 0
    return capsys.readouterr().out


def test_nettalk_is_scored_by_phoneme_and_pronounces_text(capsys, data_folder):
    data_folder("nettalk")
    (row,) = sweep(task="nettalk", train__epochs=3)
    held = [one for one in table("out/predictions.csv") if one["split"] == "validation"]
    for label in ("", "_stress"):
        right = np.mean([one[f"prediction{label}"] == one[f"actual{label}"] for one in held])
        assert 0.6 < float(row[f"val_accuracy{label}"]) == pytest.approx(right)
    assert "val_rmse" not in row

    Path("story.txt").write_text("A bad cat,\n\na BAD cat!", "utf-16")
    rows = list(csv.DictReader(io.StringIO(printed(capsys, "predict", "out", "story.txt", "sat " * 99))))
    assert column(rows, "word") == ["a", "bad", "cat"] * 2 + ["sat"] * 99
    assert rows[:3] == rows[3:6]
    assert rows[2]["prediction"] == "k@t"
    for text, message in (("lost.txt", "no file"), ("?!", "no word"), ("out/model.safetensors", "not text")):
        assert main(["predict", "out", text]) == 2
        assert message in capsys.readouterr().err
    for keys, message in (
        ({"model__output": "softmax"}, "sigmoid"),
        ({"train__class_weight": "balanced"}, "class"),
    ):
        with pytest.raises(InputError, match=message):
            sweep("refused", task="nettalk", **keys)


def test_the_weather_has_an_error_for_each_output_and_is_ranked_by_r2(capsys, data_folder):
    data_folder("weather")
    (row,) = sweep(task="weather", train__epochs=1)
    shown = capsys.readouterr().out
    assert "val_r2  test_r2" in shown
    assert "baseline: persistence" in shown
    task = weather.weather()
    errors = load("out").predict(task.raw_units(task.x[task.test])) - task.values[task.test]
    found = [float(row[f"test_rmse_{name}"]) for name in task.decoding.names]
    assert found == pytest.approx(np.sqrt(np.mean(errors**2, 0)), rel=1e-3)
    assert table("out/summary.csv")[0]["test_rmse_wind_mean"] == row["test_rmse_wind"]


def test_an_ensemble_of_seeds_is_their_plain_mean_and_is_ranked_with_single_networks():
    rows = sweep(model__hidden=8, train__epochs=2, ensemble=[1, 3], save="all")
    assert column(table("out/summary.csv"), "rank") == ["1", "2"]
    parts, task = load("out/models/1.safetensors").parts, digits()
    assert [part.weight for part in parts] == pytest.approx([1 / 3] * 3)
    assert len({part.network.seed for part in parts}) == 3
    outputs = torch.stack([part.network(task.x[task.validation]) for part in parts])
    said = (outputs / outputs.sum(2, keepdim=True)).mean(0).argmax(1)
    assert float(rows[1]["val_accuracy"]) == pytest.approx(
        float((said == task.y[task.validation]).double().mean())
    )


def test_inner_folds_validate_on_every_row_of_a_lectures_set():
    sweep(model__hidden=4, train__epochs=1, train__inner_folds=3)
    assert len(table("out/predictions.csv")) == len(digits().x)


@pytest.mark.parametrize("ensemble", [False, 2])
def test_warps_reach_training(ensemble):
    rows = sweep(model__hidden=8, train__epochs=1, ensemble=ensemble, augment__shift=[None, 0, 0.3])
    plain, zero, shifted = map(float, column(rows, "val_loss"))
    assert plain == zero < shifted


def test_receptive_fields_tile_the_picture_and_outlast_further_training():
    run("model.fields=[[3,3],[9,5]] train.epochs=1")
    run("model.init=out train.epochs=1", out="further")
    for folder in ("out", "further"):
        network = load(folder).parts[0].network
        seen = (network.weights[0] != 0).sum(1).tolist()
        assert seen == [len(field) for field in network.fields]
        assert seen == ([9] * 9 + [45] * 2) * 11  # The default of 120 units, rounded up.


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("model.fields=[[3,3]] model.hidden=8", "9 fields"),
        ("model.fields=[3,3]", "[[10,10],[5,5]]"),
        ("task=points model.fields=[[1,1]]", "has none"),
        ("task=points augment.shift=0.1", "has none"),
        ("ensemble=0", "a number of networks"),
    ],
)
def test_refusals(line, message, capsys):
    assert train(line, "out=out") == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_column_may_be_named_like_an_interpolation_and_a_path_respelled(capsys):
    Path("t.csv").write_text(
        "a,${y} b,${x}\n" + "".join(f"{i % 7},{i % 5},{i % 7 + 0.5}\n" for i in range(40))
    )
    keys = ["task.target=${x}", "task.drop=[${y} b]", "task.types={${x}:number}"]
    line = "task=table ensemble=false train.epochs=1"
    first = run(line, "task.path=t.csv", *keys)
    assert load("out").decoding.names == ("${x}",)
    assert load("out").parts[0].encoding.names == ("a",)
    for path in ("./t.csv", Path("t.csv").absolute()):
        assert run(line, f"task.path={path}", *keys) == first
        assert "1 of 1 trial done" in capsys.readouterr().err
    assert run("out/config.yaml", out="again") == first


def test_inner_folds_are_not_ranked_with_one_validation_set():
    sweep(model__hidden=4, train__epochs=1, train__inner_folds=[1, 2])
    assert column(table("out/summary.csv"), "rank") == ["1", "1"]


def write_numbers(rows=60):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    np.savetxt("data.csv", np.c_[x, np.sin(3 * x[:, 0])], "%.4f", ",", header="a,b,y", comments="")
    return {"task__path": "data.csv", "task__target": "y"}


def test_losses_in_other_units_are_not_compared():
    with pytest.raises(InputError, match="select=loss cannot compare"):
        sweep(task="series", **write_numbers(), task__window=[2, 4], ensemble=False, select="loss")


def test_a_lone_network_with_bins_is_trained_on():
    data = {"task": "table"} | write_numbers()
    sweep(**data, train__epochs=2)
    model = load("out")
    binned = next(part for part in model.parts if part.network.sizes[1] not in (64, 128))
    Predictor([binned], model.decoding).save("one.safetensors")
    (row,) = sweep("further", **data, model__init="one.safetensors", train__epochs=0)
    x = torch.randn(5, 2, generator=torch.Generator().manual_seed(0))
    assert row["status"] == "ok"
    torch.testing.assert_close(load("further").parts[0].network(x), binned.network(x), atol=1e-4, rtol=0)


def test_pictures_of_equal_area_are_each_warped_in_their_own_shape():
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (24, 8, 8), np.uint8)):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{number % 2}/{number}.png")
    grid = {
        "task": "images",
        "task__path": "photos",
        "ensemble": False,
        "train__epochs": 2,
        "augment__shift": 0.2,
    }
    together = sweep(**grid, task__size=[[4, 8], [8, 4]])
    assert together[1]["val_loss"] == sweep("alone", **grid, task__size=[[8, 4]])[0]["val_loss"]


def test_the_resolved_config_shows_the_width_that_fields_bring(capsys):
    assert "hidden: 126" in printed(capsys, "train", "model.fields=[[3,3]]", "--cfg", "job", "--resolve")


def test_warps_fields_and_seeds_come_out_the_same_when_repeated_rerun_or_paused():
    keys = "ensemble=2 augment.shift=0.1 model.fields=[[5,5]] model.hidden=8 train.epochs=3"
    rows = run(f"-m {keys} optim.lr=0.1,0.2,0.5 hydra.sweeper.halving=true")
    (best,) = [row for row in rows if row["status"] == "ok"]
    assert main(["rerun", "out", best["trial"], "--out", "again"]) == 0
    (repeated,) = run(
        f"out/config.yaml optim.lr={best['optim.lr']} hydra.sweeper.halving=false", out="repeated"
    )
    assert outcome(best) == outcome(table("again/results.csv")[0]) == outcome(repeated)
