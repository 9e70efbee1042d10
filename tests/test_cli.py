import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from sweeping import contents, in_empty_folder, run, train  # noqa: F401

from mlpkit.cli import main
from mlpkit.sweeps.config.overrides import readable

MISTAKES = {
    "model.hiden=3": "There is no key model.hiden. Did you mean model.hidden?",
    "-m model.hiden=3,6": "Did you mean model.hidden?",
    "lr=0.1": "Did you mean optim.lr?",
    "tsk=faces": "Did you mean task?",
    "+train.epocs=3": "Did you mean train.epochs?",
    "task=digts": "Did you mean digits",
    "-m model=mlp,rfb": "got rfb. Did you mean rbf?",
    "experiment=face_pose": "Did you mean face-pose?",
    "task=faces task.target=persn": "Did you mean person?",
    "-m model.activation=tanh,rellu": "got rellu. Did you mean relu?",
    "-m optim.lr=0.1,-1": "optim.lr must be a number of at least 0, got -1.",
    "optim.lr=nan": "optim.lr must be a number",
    "train.epochs=2.5": "train.epochs must be a whole number",
    "seed=true": "seed must be a whole number",
    "model.dropout=1": "below 1, got 1.",
    "model.hidden=[8,0]": "model.hidden must be",
    "-m model=mlp,rbf model.hidden=0": "at least 1 for model=rbf",
    "model=rbf model.activation=tanh": "It is for model=mlp.",
    "-m optim=adam optim.momentum=0.1,0.2": "It is for optim=sgd.",
    "train.loss=cross_entropy model.output=linear": "needs model.output=softmax or sigmoid",
    "model.hidden=3,6": "Add -m",
    "-m seed=range(0)": "has no values",
    "-m seed=range(3": "Check its brackets",
    "-m seed=range(1000000000000)": "at most 500,000 trials",
    "-m seed=range(2000) train.epochs=range(2000)": "at most 500,000 trials",
    "task.split_seed=${sed}": "sed",
    "~train.epochs": "lacks train.epochs",
    "device=gpu": "or cuda:N, got gpu.\n",
    "optim=0.01": "optim must be one of adam, sgd, got 0.01.",
    "model=[mlp,rbf]": "got [mlp,rbf].",
    "-m experiment=digits,null": "got null.",
    "-m optim.lr=0.1,": "got nothing.",
    "hydra.run.dir=here": "Name its folder with out=.",
    "-m seed=0,1 --cfg job": "Give seed one value.",
    "callbacks=3": "each with a _target_",
    "digits": "Write key=value",
    "missing.yaml": "no config file",
    "-m hydra/sweeper=basic optim.lr=0.1,-1": "optim.lr must be",
}
MISTAKES_THAT_NEED_THE_DATA = {
    "-m model=rbf model.hidden=5,5000": "the training rows",
    "model.output=sigmoid train.targets=[0.1,2]": "that a sigmoid output can reach",
    "train.class_weight=[1,2]": "each of the 10 classes",
    "select=rmse": "does not fit a classification task",
    "-m select=loss train.loss=sse,cross_entropy": "select=loss cannot compare",
    "-m select=loss,accuracy": "belongs to the whole run",
    "task=points train.loss=cross_entropy": "cross_entropy",
    "task=points model.output=sigmoid": "needs model.output=linear",
    "task=points +task.rwos=3": "Did you mean rows?",
    "task=points task._target_=own_parts.pints": "Cannot load own_parts.pints",
    "model=net engine=fused": "trains only model=mlp or rbf",
    "model=net +model.outputs=3": "needs 10 output(s)",
    "+callbacks.x._target_=no.such": "Cannot load no.such",
    "device=cuda:99": "device=cuda:99 is not available",
}


@pytest.mark.parametrize(("line", "message"), (MISTAKES | MISTAKES_THAT_NEED_THE_DATA).items())
def test_a_mistake_is_one_line_and_writes_nothing(line, message, capsys):
    assert train(line) == 2
    said = capsys.readouterr()
    assert message in said.err
    assert said.err.count("\n") == 1 and len(said.err) < 260 and not said.out
    assert not contents(".")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 3", "Begin it with `defaults: [mlpkit, _self_]`"),
        ("defaults: [_self_, override /model: rbf]", "--config-dir DIR experiment=mine."),
        ("- seed", "must hold keys and their values"),
    ],
)
def test_a_file_that_is_no_whole_config_is_refused_with_the_fix(text, message, capsys):
    Path("mine.yaml").write_text(text)
    assert main(["train", "mine.yaml"]) == 2
    assert message in capsys.readouterr().err


def test_a_file_that_builds_on_the_defaults_takes_overrides(capsys):
    Path("mine.yaml").write_text("defaults: [mlpkit, _self_]\nseed: 3")
    assert main(["train", "mine.yaml", "model=rbf", "--cfg", "job"]) == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["seed"], shown["model"]["_target_"]) == (3, "mlpkit.RBF")


def test_help_and_mistakes_do_not_wait_for_torch():
    script = """if True:
        import sys
        from mlpkit.cli import main
        assert main(["train", "--help"]) == 0
        assert main(["train", "--cfg", "job", "--resolve"]) == 0
        assert main(["train", "optim.lr=fast"]) == 2
        assert main(["train", "-m", "model=mlp,rbf", "model.hidden=3,0"]) == 2
        assert not {"torch", "numpy", "lightning"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    shown = subprocess.run([sys.executable, "-m", "mlpkit", "--help"], check=True, capture_output=True)
    assert b"train" in shown.stdout and b"download" in shown.stdout


def test_other_hydra_programs_do_not_load_mlpkit():
    script = """if True:
        import sys
        from hydra.core.plugins import Plugins
        Plugins.instance()
        assert "hydra_plugins.mlpkit_sweeper" in sys.modules and "mlpkit" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_cfg_job_prints_the_config_and_with_resolve_its_defaults(capsys):
    assert train("task=vowels --cfg job model=rbf seed=4 task.split_seed=${seed}") == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["model"]["hidden"], shown["task"]["split_seed"]) == ("auto", "${seed}")
    assert train("task=points --cfg job --resolve seed=4 task.split_seed=${seed}") == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["model"]["output"], shown["task"]["split_seed"]) == ("linear", 4)
    assert not contents(".")


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("out=my runs/a,b [1] (é)", "my runs/a,b [1] (é)"),
        ("out=2024_01", "2024_01"),
        ("out=it's=#1\\", "it's=#1\\"),
        ("out='a,b'", "a,b"),
        ("task.target=Größe", "Größe"),
        ("task.target=price (k$)", "price (k$)"),
        ("task.target=Price, net", "Price, net"),
        ("task.target=area (m,cm)", "area (m,cm)"),
        ("task.path=~/data[1].csv", "~/data[1].csv"),
        ("task.target=[Größe,b c,3]", ["Größe", "b c", 3]),
        ("task.target=Größe,prix", ("Größe", "prix")),
        ("task.split_seed=0, 1", (0, 1)),
        ("model.hidden=[8,4],0", ([8, 4], 0)),
    ],
)
def test_text_comes_through_as_typed(typed, values):
    override = OverridesParser.create().parse_override(readable(typed))
    if override.is_sweep_override():
        assert tuple(getattr(item, "text", item) for item in override.sweep_iterator()) == values
    else:
        assert override.value() == values


def test_awkward_paths_work_from_end_to_end():
    data = Path("données,v2 [final] (1).txt")
    data.write_text("3")
    out = "mes résultats/a,b [1] it's"
    first = run("-m task=points seed=0,1 train.epochs=1", f"+task.path={data}", out=out)
    assert run("", f"{out}/config.yaml", out="again") == first


def test_a_folder_beside_a_config_does_not_hide_the_key_of_its_name():
    first = run("task=points train.epochs=1")
    for name in ("tensorboard", "out", "seed"):
        Path("out", name).mkdir()
    assert run("out/config.yaml seed=0", out="again") == first


def test_a_folder_that_holds_a_run_is_refused_and_unharmed(capsys):
    run("task=points train.epochs=1")
    before = contents("out")
    for line in ("seed=1", "-m seed=1,2", "-m hydra/sweeper=basic seed=1,2"):
        assert train(line, "out=out") == 2
        assert "Give another out=" in capsys.readouterr().err
    assert train("out=out/results.csv/x") == 2
    assert contents("out") == before


def test_each_run_without_out_gets_a_new_folder():
    for _ in range(2):
        assert train("task=points train.epochs=1 tensorboard=none") == 0
    assert [path.name for path in Path().iterdir()] == ["runs"]
    assert len(list(Path("runs").glob("*/results.csv"))) == 2


def test_download_names_where_the_data_lies(data_folder, capsys):
    vowels = data_folder("vowels")
    assert main(["download", "vowels"]) == 0
    assert str(vowels) in capsys.readouterr().out
    assert main(["download", "vowls"]) == 2
