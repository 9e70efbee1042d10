"""From a user's table or pictures to a model, and from the model to answers, through the command line."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sweeping import column, contents, in_empty_folder, run, table, train  # noqa: F401

import mlpkit
from mlpkit.cli import main
from mlpkit.data.tables.column import Column, Field
from mlpkit.data.tables.targets import class_numbers

LABELS = ["-1", "<b>", "=1+1"]
QUICK = "train.epochs=6 train.inner_folds=2"


def houses(rows=240):
    random = np.random.default_rng(0)
    size, area = random.uniform(30, 200, rows).round(1), random.choice(["north", "south", "east"], rows)
    price = (size * 1000 + (area == "south") * 50_000 + random.normal(0, 3000, rows)).round()
    kind = np.array(LABELS)[np.digitize(size, [70, 160])]
    columns = {"id": np.arange(rows) + 1, "Size (m²)": size, "area": area, "Price, net": price, "kind": kind}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with houses.csv, and the default runs `kind` and `price`."""
    folder = tmp_path_factory.mktemp("runs")
    houses().to_csv(folder / "houses.csv", index=False)
    common = ["task=table", f"task.path={folder / 'houses.csv'}"]
    run("", *common, "task.target=kind", "task.drop=Price, net", out=folder / "kind")
    run("", *common, "task.target=Price, net", "task.drop=[kind]", out=folder / "price")
    return folder


@pytest.fixture
def command(capsys):
    def said(*words, status=0):
        capsys.readouterr()
        assert main(list(map(str, words))) == status
        out, err = capsys.readouterr()
        assert not status or err.count("\n") == 1
        return err if status else out

    return said


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_a_run_tells_how_it_read_the_table_once_and_how_good_the_model_is(capsys):
    houses().to_csv("été, [1].csv", index=False)
    words = (
        "task.path=été, [1].csv",
        "task.target=kind",
        "task.types={Size (m²): number, Price, net:category}",
    )
    rows = run(f"-m task=table {QUICK} seed=0,1 task.split_seed=0,1 train.class_weight=balanced", *words)
    out = capsys.readouterr().out
    assert column(rows, "status") == ["ok"] * 4 and len(set(column(rows, "val_loss"))) == 4
    assert out.count("left out: an identifier") == 1 and "category of 2" in out
    assert all(word in out for word in ("On 48 test rows", "majority class, <b>", "precision", "recall"))


def test_held_out_predictions_name_their_source_rows_and_agree_with_the_model_and_the_scores(runs):
    frame, written = houses(), pd.read_csv(runs / "price/predictions.csv")
    (result,) = table(runs / "price/results.csv")
    assert sorted(written["row"]) == list(range(2, 242))
    assert written["actual"].tolist() == frame["Price, net"][written["row"] - 2].tolist()
    test = written[written["split"] == "test"]
    again = mlpkit.load(runs / "price").predict(frame.iloc[test["row"] - 2])
    assert test["prediction"].tolist() == pytest.approx(again.tolist(), abs=2)
    for split, name in (("test", "test_rmse"), ("validation", "val_rmse")):
        own = written[written["split"] == split]
        assert np.sqrt(np.mean((own["prediction"] - own["actual"]) ** 2)) == pytest.approx(
            float(result[name]), 1e-3
        )
    assert float(result["test_r2"]) > 0.98


def test_labels_stay_text_in_every_file_and_minus_one_a_number(runs, command):
    printed = rows_of(command("predict", runs / "kind", runs / "houses.csv", "--keep", "kind"))
    written = table(runs / "kind/predictions.csv")
    for rows, name in (
        (printed, "prediction"),
        (printed, "kind"),
        (written, "prediction"),
        (written, "actual"),
    ):
        assert set(column(rows, name)) == {"-1", "<b>", "'=1+1"}
    assert np.mean([row["prediction"] == row["kind"] for row in printed]) > 0.95
    assert list(printed[0]) == ["prediction", *(f"probability_{label}" for label in LABELS), "kind"]
    assert sum(map(float, list(printed[0].values())[1:4])) == pytest.approx(1, abs=1e-5)


def test_predict_matches_columns_by_name_and_takes_gaps_and_several_files(runs, command):
    Path("a.csv").write_text("AREA;id;size (m²)\nsouth;007;100,5\nmoon;8;100,5\n;9;\n", "utf-8")
    Path("b.csv").write_text("id,Size (m²),area\n", "utf-8")
    assert not command("predict", runs / "price", "a.csv", "b.csv", "--keep", "id", "--out", "new/out.csv")
    rows = table("new/out.csv")
    assert column(rows, "id") == ["007", "8", "9"] and column(rows, "file") == ["a.csv"] * 3
    assert float(rows[0]["prediction"]) == pytest.approx(150_500, rel=0.05)


def test_a_mistake_in_predict_names_its_cause_and_loses_nothing(runs, command):
    good, model = "Size (m²),area\n50,north\n", runs / "price"
    for name, text in {"good.csv": good, "bad.csv": "Size (m²)\n50\n", "out.csv": "old", "fake": "x"}.items():
        Path(name).write_text(text, "utf-8")
    Path("link.csv").symlink_to("good.csv")
    before = contents(".") | contents(model)
    for words, cause in [
        ((model, "good.csv", "bad.csv", "--out", "out.csv"), "lacks the column 'area'"),
        ((model, "good.csv", "--out", "link.csv"), "is an input"),
        ((model, "good.csv", "--out", model / "model.safetensors"), "is an input"),
        ((model, "good.csv", "--keep", "aera"), "Did you mean 'area'"),
        ((model, "good.csv", "none.csv"), "no file none.csv"),
        (("fake", "good.csv"), "not a model file"),
    ]:
        assert cause in command("predict", *words, status=2)
    assert contents(".") | contents(model) == before


def test_predict_says_what_got_no_answer_and_writes_no_csv_as_a_workbook(runs, capsys, command):
    with pd.ExcelWriter("new.xlsx") as book:
        houses(3).to_excel(book, sheet_name="few", index=False)
        pd.concat([houses(30), pd.DataFrame({"id": ["Total"]})]).to_excel(
            book, sheet_name="many", index=False
        )
    assert main(["predict", str(runs / "price"), "new.xlsx"]) == 0
    out, err = capsys.readouterr()
    assert len(rows_of(out)) == 30
    assert err.splitlines() == [
        "new.xlsx: Read only sheet 'many': set sheet to read 'few'.",
        "new.xlsx: Skipped line 32: totals or notes.",
    ]
    assert "out.csv" in command("predict", runs / "price", "new.xlsx", "--out", "out.xlsx", status=2)


def test_classes_that_differ_by_case_are_judged_apart():
    folders = Field(Column("folder", 0, "category"), np.arange(3), ("a", "a", "b"), ("A", "a", "B"))
    assert class_numbers(folders, ("A", "a", "b")).tolist() == [0, 1, 2]


def test_predict_is_quiet_when_its_reader_leaves(runs):
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "mlpkit", "predict", runs / "kind", runs / "houses.csv"]
    done = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_evaluate_judges_new_rows(runs, command):
    frame = houses(60)
    frame.loc[0, "Price, net"] = np.nan
    frame.to_csv("new.csv", index=False)
    error = (mlpkit.load(runs / "price").predict("new.csv") - frame["Price, net"]).abs().mean()
    said = command("evaluate", runs / "price", "new.csv")
    assert "On 59 rows" in said and "1 left out" in said and f"{error:,.0f}" in said
    right = np.mean(mlpkit.load(runs / "kind").predict("new.csv") == frame["kind"])
    assert f"Accuracy {right:.1%}" in command("evaluate", runs / "kind", "new.csv")
    frame.assign(kind="castle").to_csv("new.csv", index=False)
    assert "'castle', which the model never saw" in command("evaluate", runs / "kind", "new.csv", status=2)


def test_what_the_user_sets_holds_in_every_network_and_a_repeat_gives_the_same_model(runs):
    line = f"task=table task.path={runs / 'houses.csv'} task.target=kind {QUICK}"
    rows = run(f"{line} model.hidden=7 model.dropout=0.25")
    networks = [part.network for part in mlpkit.load("out").parts]
    assert len(networks) >= 2 and {(net.sizes[1:], net.dropout) for net in networks} == {((7, 3), 0.25)}
    assert column(rows, "epochs") == ["6"]
    assert run(line, out="open") == run("open/config.yaml", out="again")
    assert Path("open/model.safetensors").read_bytes() == Path("again/model.safetensors").read_bytes()


def test_every_model_and_optimiser_learns_a_table_alone_or_as_an_ensemble(runs):
    line = f"-m task=table task.path={runs / 'houses.csv'} task.target=[2,4] save=all train.inner_folds=1"
    rows = run(f"{line} model=mlp,rbf optim=sgd,adam ensemble=true,false task.columns=[area,kind]")
    assert len(rows) == 8 and min(map(float, column(rows, "val_r2"))) > 0.7
    for row in rows:
        parts = mlpkit.load(f"out/models/{row['trial']}.safetensors").parts
        assert len(parts) == 1 or row["ensemble"] == "true"


def test_a_users_own_module_forms_an_ensemble_too(runs):
    (row,) = run(f"task=table task.path={runs / 'houses.csv'} task.target=kind model=net {QUICK}")
    assert (row["status"], row["engine"]) == ("ok", "autograd")


def test_test_rows_choose_nothing(runs):
    frame = houses()
    frame[:200].to_csv("train.csv", index=False)
    frame[200:].to_csv("a.csv", index=False)
    frame[200:].assign(kind="<b>", area="south", **{"Size (m²)": 1e6}).to_csv("b.csv", index=False)
    for name in "ab":
        run(f"task=table task.path=train.csv task.target=kind task.test={name}.csv {QUICK}", out=name)
    assert Path("a/model.safetensors").read_bytes() == Path("b/model.safetensors").read_bytes()


def test_the_validation_score_does_not_flatter_networks_that_learned_noise():
    random = np.random.default_rng(0)
    pd.DataFrame(random.normal(size=(200, 9))).add_prefix("x").to_csv("noise.csv", index=False)
    (row,) = run("task=table task.path=noise.csv task.target=x8")
    assert float(row["val_r2"]) < 0.02 and float(row["train_r2"]) > 0.1


def test_ten_rows_with_a_class_of_one_train():
    Path("few.csv").write_text(
        "x,y\n" + "".join(f"{n * n}.5,{label}\n" for n, label in enumerate("aaaaabbbbc"))
    )
    assert train("-m task=table task.path=few.csv task.target=y model=mlp,rbf train.epochs=3 out=out") == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "as in task.path=houses.csv"),
        ("task.path=empty.csv task.target=y", "is empty"),
        ("task.path=houses.csv task.target=knid", "Did you mean 'kind'"),
        ("task.path=houses.csv task.target=kind task.types=area", "like {zip:category}"),
        ("task.path=houses.csv task.target=kind task.validation=0", "no validation rows"),
        ("task.path=one.csv task.target=kind", "one class only"),
        ("task.path=few.csv task.target=kind", "too few rows"),
        ("task.path=inf.csv task.target=kind", "infinite"),
    ],
)
def test_a_mistake_in_a_table_stops_the_run_before_it_writes(line, cause, command):
    frame = houses()
    infinite = frame.replace({frame["Size (m²)"][5]: np.inf})
    for name, own in {
        "houses": frame,
        "one": frame.assign(kind="a"),
        "few": frame[:5],
        "inf": infinite,
    }.items():
        own.to_csv(f"{name}.csv", index=False)
    Path("empty.csv").touch()
    assert cause in command("train", "task=table", *line.split(), "out=out", status=2)
    assert not Path("out").exists()


def test_a_folder_of_pictures_trains_predicts_and_evaluates(command):
    random = np.random.default_rng(0)
    for number in range(40):
        name, side = ("across", "down")[number % 2], 12 + number
        ramp = np.tile(np.linspace(0, 200, side), (side, 1)) + random.uniform(0, 50, (side, side))
        Path("photos", name).mkdir(parents=True, exist_ok=True)
        Image.fromarray((ramp.T if number % 2 else ramp).astype(np.uint8)).save(f"photos/{name}/{number}.png")
    run("task=images task.path=photos task.size=8")
    rows = rows_of(command("predict", "out", "photos", "photos/down/1.png"))
    held = table("out/predictions.csv")
    assert (len(rows), len(held)) == (41, 40)
    assert all(Path(row["file"]).parent.name == row["prediction"] for row in rows + held)
    assert "Accuracy 100.0%. Baseline 50.0%" in command("evaluate", "out", "photos")
    Path("photos/down/broken.png").write_text("no picture")
    assert "broken.png" in command("predict", "out", "photos", status=2)


def test_a_model_of_plain_numbers_takes_a_file_with_or_without_a_header(command):
    run("task=points train.epochs=3")
    model = mlpkit.load("out")
    frame = pd.DataFrame([[0.5, 0.25, 1.5], [-1, 0, 1]]).iloc[:, : model.parts[0].encoding.inputs]
    frame.columns = model.parts[0].encoding.names
    frame.to_csv("bare.csv", header=False, index=False)
    frame.iloc[:, ::-1].to_csv("named.csv", index=False)
    for name in ("bare.csv", "named.csv"):
        found = column(rows_of(command("predict", "out", name)), "prediction")
        assert list(map(float, found)) == pytest.approx(model.predict(frame).reshape(2, -1)[:, 0], 1e-4)
