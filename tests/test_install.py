"""The package works outside the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def repository(tmp_path_factory, needs):
    """The working tree's files as a repository of their own, so that building leaves the checkout alone."""
    git, folder = needs(program="git"), tmp_path_factory.mktemp("repository")
    for name in ("mlpkit", "conf", "experiments", "hydra_plugins"):
        shutil.copytree(CHECKOUT / name, folder / name, True, shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Snapshot", "--no-gpg-sign"]):
        subprocess.run([git, *command], cwd=folder, check=True)
    return folder


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "-q", *arguments, "--no-deps"], check=True)


def shipped(folder):
    """Every file of the package, links followed."""
    walks = (os.walk(folder / top, followlinks=True) for top in ("mlpkit", "hydra_plugins"))
    found = [Path(root, name) for walk in walks for root, _, names in walk for name in names]
    return {path.relative_to(folder): path.read_bytes() for path in found if "__pycache__" not in path.parts}


def test_a_wheel_holds_every_file_and_runs_the_demo_sweep(repository, tmp_path):
    site = tmp_path / "site"
    pip("wheel", repository, "--wheel-dir", tmp_path)
    pip("install", *tmp_path.glob("*.whl"), "--target", site, "--no-compile")
    assert shipped(site) == shipped(repository)

    environment = {name: value for name, value in os.environ.items() if name != "MLPKIT_DATA"}
    environment["PYTHONPATH"] = str(site)
    for line in ("train experiment=digits train.epochs=2 seed=0 out=demo", "reproduce xor --out lesson"):
        subprocess.run(
            [sys.executable, site / "bin/mlpkit", *line.split()], cwd=tmp_path, env=environment, check=True
        )
    assert (tmp_path / "lesson/claims.csv").exists()
    assert list(site.glob("mlpkit/**/*.nbi")), "the installed copy ran, and cached its kernel"
    assert {
        "results.csv",
        "summary.csv",
        "config.yaml",
        "model.safetensors",
        "tensorboard",
        "report.html",
    } <= {path.name for path in (tmp_path / "demo").iterdir()}


def test_a_git_url_installs_the_same_files(repository, tmp_path):
    pip("install", f"git+{repository.as_uri()}", "--target", tmp_path, "--no-compile")
    assert shipped(tmp_path) == shipped(repository)
