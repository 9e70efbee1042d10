"""From a table to a task, a model file and predictions."""

import numpy as np
import pandas as pd
import pytest
import torch

import mlpkit
from mlpkit.data.table import table
from mlpkit.data.tables.targets import class_numbers
from mlpkit.errors import InputError
from mlpkit.predictor import Part, Predictor


@pytest.fixture
def plants():
    generator = np.random.default_rng(0)
    height, soil = generator.uniform(0, 10, 200).round(2), generator.choice(["clay", "sand", "peat"], 200)
    return pd.DataFrame(
        {
            "height": height,
            "soil": soil,
            "farm": np.arange(200) % 20,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.integers(0, 40, 200), "D"),
            "yield": 1000 + 50 * height + 200 * (soil == "peat"),
            "grade": np.where(height + 4 * (soil == "peat") > 6, "Fine", "=poor"),
        }
    )


def parts(task):
    return [rows.numpy() for rows in (task.train, task.validation, task.test)]


def trained(task, folder, **options):
    network = mlpkit.MLP([task.inputs, 16, task.outputs], seed=0, **options)
    x, y = task.x[task.train], task.y[task.train]
    result = mlpkit.fit(
        [network], x, y, epochs=60, batch_size=32, optimizer="adam", lr=0.02, engine="autograd"
    )
    Predictor([Part(task.encoding, result.networks[0])], task.decoding).save(folder / "model.safetensors")
    return mlpkit.load(folder)


def test_a_saved_classifier_predicts_from_a_file_a_frame_or_an_array(plants, tmp_path):
    plants.to_csv(path := tmp_path / "plants (new).csv", index=False)
    task = table(path, "grade", columns=["height", "soil"])
    assert [len(rows) for rows in parts(task)] == [130, 30, 40]
    assert task.origin.rows.tolist() == list(range(2, 202))
    model = trained(task, tmp_path, output="sigmoid")
    labels = model.predict(path)
    assert (labels == plants["grade"])[task.test.numpy()].mean() >= 0.9
    for same in (plants[["soil", "height"]], plants[["height", "soil"]].to_numpy(), plants.to_numpy()):
        assert model.predict(same).tolist() == labels.tolist()
    assert model.predict({"soil": "peat", "height": 9}).tolist() == ["Fine"]
    assert model.predict_proba({"soil": ["moss", None], "height": [None, 1]}).shape == (2, 2)
    assert model.predict(plants[:0]).shape == (0,)


def test_a_saved_regressor_answers_in_the_targets_units(plants, tmp_path):
    task = table(plants, ["yield", "height"], columns="soil")
    assert (task.outputs, task.origin.targets) == (2, ("yield", "height"))
    model = trained(table(plants, "yield", columns=["height", "soil"]), tmp_path, output="linear")
    assert np.abs(model.predict(plants) - plants["yield"]).mean() < 20


def test_test_rows_teach_nothing(plants):
    before = table(plants, "yield")
    plants.loc[before.test.numpy(), ["height", "soil", "yield"]] = [500, "moss", 9999]
    after = table(plants, "yield")
    assert (after.encoding, after.decoding) == (before.encoding, before.decoding)
    assert torch.equal(after.x[after.train], before.x[before.train])


def test_no_group_is_parted(plants):
    task = table(plants, "grade", group="farm")
    assert sorted(farm for rows in parts(task) for farm in set(plants["farm"][rows])) == list(range(20))
    assert "farm" not in task.encoding.sources


def test_time_order(plants):
    train, validation, test = (plants["day"][rows] for rows in parts(table(plants, "grade", time="day")))
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert abs(len(test) - 40) < 8
    plants["farm"] = plants["day"].dt.day_of_year // 3
    task = table(plants, "grade", time="day", group="farm")
    assert sum(plants["farm"][rows].nunique() for rows in parts(task)) == plants["farm"].nunique()
    plants.loc[4, "day"] = None
    with pytest.raises(InputError, match="line 5: the time 'day' is missing"):
        table(plants, "grade", time="day")


def test_own_validation_and_test_files(plants, tmp_path):
    plants[150:].iloc[:, ::-1].to_csv(tmp_path / "test.csv", sep=";", decimal=",", index=False)
    task = table(plants[:120], "grade", validation=plants[120:150], test=tmp_path / "test.csv")
    assert [len(rows) for rows in parts(task)] == [120, 30, 50]
    assert torch.equal(task.x, task.encoding.encode(plants))
    assert task.decoding.decode(task.y).tolist() == plants["grade"].tolist()
    assert (task.origin.files[task.origin.file[150]], task.origin.rows[150]) == ("test.csv", 2)
    assert [len(rows) for rows in parts(table(plants[:100], "grade", test=plants[100:]))] == [85, 15, 100]
    with pytest.raises(InputError, match="The group '0' is in"):
        table(plants[:150], "grade", group="farm", test=tmp_path / "test.csv")


def test_a_class_with_one_example_is_trained_on(plants):
    plants.loc[7, "grade"] = "rare"
    assert all(7 in table(plants, "grade", split_seed=seed).train for seed in range(5))


@pytest.mark.parametrize("shares", [{"test": 0.9}, {"validation": -0.1}, {"test": None}])
def test_bad_shares(plants, shares):
    with pytest.raises(InputError, match="shares that sum below 1"):
        table(plants, "grade", **shares)


@pytest.mark.parametrize(
    ("old", "new"),
    [(["a", "B"], ["b ", "A"]), ([2, 4], ["4.0", "2"]), ([False, True], ["yes", "FALSE"])],
)
def test_a_new_files_labels_are_matched_to_the_classes(plants, old, new):
    task = table(plants.assign(grade=old * 100), "grade")
    (batch,) = task.encoding.batches(plants[:4].assign(grade=[*new, None, "7"]), targets=True)
    assert class_numbers(batch.fields[-1], task.decoding.names).tolist() == [1, 0, -1, -2]
