"""Curves and HParams, read back by TensorBoard's own reader and HParams backend."""

import shutil
import statistics
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.hparams import api_pb2, backend_context, get_experiment, list_session_groups

from mlpkit import MLP, InputError, fit
from mlpkit.reporting import board
from mlpkit.reporting.board import Setting, write_settings
from mlpkit.reporting.curves import CurveWriter, over_seeds
from mlpkit.reporting.events import run_name

NAN = float("nan")


def scalars(run):
    """Every point on disk: nothing is sampled or purged, so a doubled one would show."""
    reader = EventAccumulator(str(run), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {tag: [(e.step, e.value) for e in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}


def runs(folder):
    return {path.name for path in folder.iterdir()}


def setting(overrides, losses=((3.0, 1.0), (5.0, 2.0)), diverged=None, **metrics):
    seeds = [{"seed": seed} for seed in range(len(losses))]
    return Setting(overrides, seeds, {"val_loss": losses}, diverged or [False] * len(losses), metrics)


def hparams(folder):
    """The columns, the metrics, and the rows that pass the filters that the page starts with."""
    reader = EventMultiplexer().AddRunsFromDirectory(str(folder)).Reload()
    provider = MultiplexerDataProvider(reader, str(folder))
    arguments = RequestContext(), backend_context.Context(SimpleNamespace(data_provider=provider)), ""
    experiment = get_experiment.Handler(*arguments, api_pb2.GetExperimentRequest()).run()
    request = api_pb2.ListSessionGroupsRequest(allowed_statuses=api_pb2.Status.values(), slice_size=1000)
    for info in experiment.hparam_infos:
        column = request.col_params.add(hparam=info.name)
        if info.HasField("domain_discrete"):
            column.filter_discrete.CopyFrom(info.domain_discrete)
    groups = list_session_groups.Handler(*arguments, request).run().session_groups
    columns = {info.name: api_pb2.DataType.Name(info.type) for info in experiment.hparam_infos}
    return columns, [info.name.tag for info in experiment.metric_infos], {g.name: g for g in groups}


def cells(group):
    return {key: getattr(value, value.WhichOneof("kind")) for key, value in group.hparams.items()}


def test_a_fit_shows_as_mean_and_spread(tmp_path):
    x = torch.randn(40, 2, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0).long()
    networks = [MLP([2, 3, 1], seed=seed) for seed in range(3)]
    result = fit(networks, x, y, validation=(x[:9], y[:9]), epochs=4, engine="reference")
    CurveWriter(tmp_path, {"model.hidden": 3}).append(result.history, [False] * 3)
    found = scalars(tmp_path / "model.hidden=3")
    for name in ("train_loss", "train_accuracy", "val_loss", "val_accuracy"):
        for group, formula in (("mean", statistics.mean), ("spread", statistics.stdev)):
            wanted = list(enumerate(map(formula, result.history[name].T.tolist()), 1))
            np.testing.assert_allclose(found[f"{group}/{name}"], wanted, rtol=1e-6, atol=1e-12)


def test_a_stopped_seed_keeps_its_say_and_a_diverged_one_leaves():
    losses = np.array([[4, 3, 2, 1, NAN], [8, 9, NAN, NAN, NAN], [6, 30, 40, np.inf, NAN]])
    series = over_seeds({"loss": losses}, [False, False, True])
    assert series["mean/loss"].tolist() == [6, 14, 17, 5]
    assert series["spread/loss"][-1] == pytest.approx(statistics.stdev([1, 9]))
    assert series["seeds/training"].tolist() == [3, 3, 2, 1]
    assert series["seeds/diverged"].tolist() == [0, 0, 0, 1]


def test_one_seed_has_no_spread(tmp_path):
    write_settings(tmp_path, [setting({}, [[2.0]]), setting({"a": 1}, [[2, 3], [4]], [False, True])])
    assert scalars(tmp_path / "default") == {"mean/val_loss": [(1, 2)]}
    assert [step for step, _ in scalars(tmp_path / "a=1")["spread/val_loss"]] == [1]


def test_appending_in_spans_gives_what_writing_whole_does(tmp_path):
    losses = torch.tensor([[4, 3, 2, 1, 1], [8, 9, NAN, NAN, NAN], [6, 30, 40, NAN, NAN]])
    writer = CurveWriter(tmp_path / "live", {})
    for epochs in (0, 1, 1, 3, 5):
        writer.append({"val_loss": losses[:, :epochs]}, [False, False, epochs > 3])
        if epochs:
            assert len(scalars(writer.run)["mean/val_loss"]) == epochs
    write_settings(tmp_path / "whole", [setting({}, losses, [False, False, True])])
    assert scalars(writer.run) == scalars(tmp_path / "whole" / "default")


def test_seeds_split_over_jobs_never_double_a_point(tmp_path):
    first, second = CurveWriter(tmp_path, {}), CurveWriter(tmp_path, {})
    first.append({"val_loss": [[3.0]]}, [False])
    second.append({"val_loss": [[5.0]]}, [False])
    first.append({"val_loss": [[3.0, 1.0]]}, [False])
    assert scalars(first.run) == {"mean/val_loss": [(1, 5)]}
    write_settings(tmp_path, [setting({})])
    second.append({"val_loss": [[5.0, 2.0]]}, [False])
    assert scalars(first.run)["mean/val_loss"] == [(1, 4), (2, 1.5)]


def test_a_running_tensorboard_follows_a_rewrite(tmp_path):
    CurveWriter(tmp_path, {}).append({"val_loss": [[9.0, 9.0, 9.0]]}, [False])
    reader = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    assert len(reader.Tensors("default", "mean/val_loss")) == 3
    write_settings(tmp_path, [setting({})])
    assert [event.step for event in reader.Reload().Tensors("default", "mean/val_loss")] == [1, 2]


def test_a_run_a_seed_adds_no_row_or_column_to_hparams(tmp_path):
    write_settings(tmp_path, [setting({"lr": 1}, [[3.0, 1.0], [5.0]])], each_seed=True)
    assert runs(tmp_path) == {"lr=1", "lr=1,seed=0", "lr=1,seed=1"}
    assert scalars(tmp_path / "lr=1,seed=1") == {"mean/val_loss": [(1, 5)]}
    _, metrics, rows = hparams(tmp_path)
    assert list(rows) == ["lr=1"] and len(metrics) == len(set(metrics))


def test_hparams_shows_every_setting_whatever_its_keys_and_types(tmp_path):
    varied = [
        {"model": "mlp", "hidden": 3, "dropout": 0.5, "patience": None, "shuffle": True},
        {"model": "mlp", "hidden": [64, 32], "dropout": 0, "patience": 10, "shuffle": False},
        {"model": "rbf", "hidden": 30, "patience": 10, "shuffle": True},
    ]
    write_settings(tmp_path, [setting(o, val_accuracy=i / 4, test_r2=None) for i, o in enumerate(varied)])
    columns, metrics, rows = hparams(tmp_path)
    assert set(columns) == set(varied[0]) and columns["dropout"] == "DATA_TYPE_FLOAT64"
    assert metrics[:2] == ["mean.final/val_accuracy", "mean/val_loss"]
    groups = [rows[run_name(overrides)] for overrides in varied]
    assert list(map(cells, groups)) == [
        {"model": "mlp", "hidden": "3", "dropout": 0.5, "patience": "null", "shuffle": "true"},
        {"model": "mlp", "hidden": "[64,32]", "dropout": 0, "patience": "10", "shuffle": "false"},
        {"model": "rbf", "hidden": "30", "patience": "10", "shuffle": "true"},
    ]
    assert [group.metric_values[0].value for group in groups] == [0, 0.25, 0.5]


def test_two_sweeps_in_one_tensorboard_keep_their_columns(tmp_path):
    write_settings(tmp_path / "a", [setting({"lr": 1})])
    write_settings(tmp_path / "b", [setting({"hidden": 2})])
    write_settings(tmp_path / "c", [setting({})])
    columns, _, rows = hparams(tmp_path)
    assert {"lr", "hidden"} <= set(columns) and len(rows) == 3


def test_a_setting_with_no_epoch_is_a_failed_row(tmp_path):
    failed = Setting({"lr": 9}, [{"seed": 0}], {}, [True], {})
    write_settings(
        tmp_path, [setting({"lr": 1}), setting({"lr": 5}, [[NAN], []], [True, True]), failed], True
    )
    status = {name: group.sessions[0].status for name, group in hparams(tmp_path)[2].items()}
    good, bad = api_pb2.STATUS_SUCCESS, api_pb2.STATUS_FAILURE
    assert status == {"lr=1": good, "lr=5": bad, "lr=9": bad}


def test_only_the_best_settings_stay_and_other_files_are_spared(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "MAX_SETTINGS", 2)
    monkeypatch.setattr(board, "MAX_SEED_RUNS", 3)
    CurveWriter(tmp_path, {"lr": 7}).append({"val_loss": [[1.0]]}, [False])
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "events.out.tfevents.1.host").touch()
    assert write_settings(tmp_path, (setting({"lr": lr}) for lr in range(8)), each_seed=True) == 2
    assert runs(tmp_path) == {"lr=0", "lr=1", "lr=0,seed=0", "lr=0,seed=1", "lr=1,seed=0", "mine"}


def test_more_writers_than_open_files(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        writers = [CurveWriter(tmp_path, {"seed": seed}) for seed in range(300)]
        for curve in ([2.0], [2.0, 1.0]):
            for writer in writers:
                writer.append({"val_loss": [curve]}, [False])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert scalars(writers[-1].run) == {"mean/val_loss": [(1, 2), (2, 1)]}


def test_clearing_the_folder_does_not_stop_training(tmp_path):
    writer = CurveWriter(tmp_path, {})
    writer.append({"val_loss": [[2.0]]}, [False])
    shutil.rmtree(writer.run)
    writer.append({"val_loss": [[2.0, 1.0]]}, [False])
    assert not runs(tmp_path)


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot write .*file"):
        write_settings(tmp_path / "file", [setting({})])


def test_names_read_as_overrides():
    overrides = {"model.hidden": [64, 32], "optim.lr": 1e-5, "train.patience": None, "model": "mlp"}
    assert run_name(overrides) == "model.hidden=[64,32],optim.lr=1e-05,train.patience=null,model=mlp"


def test_lookalike_settings_get_their_own_runs(tmp_path):
    values = [1, "1", None, "null", True, "true", [1], "[1]", "a/b", "a_b", "a\\b", "Age", "age", "", "../x"]
    values += ["1,b=2", "é", "e\u0301", "\udce9", "가" * 300 + "a", "가" * 300 + "b", "x" * 300, "x" * 301]
    settings = [setting({"a": value}) for value in values] + [setting({"a": 1, "b": 2})]
    write_settings(tmp_path, settings)
    assert len({name.casefold() for name in runs(tmp_path)}) == len(hparams(tmp_path)[2]) == len(settings)


@given(st.dictionaries(st.text(), st.text() | st.floats() | st.lists(st.text())))
def test_any_name_suits_any_file_system(overrides):
    name = run_name(overrides)
    assert 0 < len(name.encode()) <= 140 and name.isprintable()
    assert not set(name) & set('/\\:*?"<>| ') and name == name.strip(".")
