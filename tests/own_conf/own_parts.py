"""What a user might keep beside their config files."""

import os
import threading
from pathlib import Path

import numpy as np
from hydra.experimental.callback import Callback as HydraCallback
from lightning import Callback
from torch import nn

from mlpkit.data.task import Task


def points(rows=120, kind="values", split_seed=0, test=0.2, path=None):
    x = np.random.default_rng(0).normal(size=(rows, 3))
    scale = float(Path(path).read_text()) if path else 100
    y = {
        "values": scale * x[:, 0] + x[:, 1],
        "pairs": np.column_stack([scale * x[:, 0], x[:, 1] * x[:, 2]]),
        "signs": np.where(x[:, 0] > 0, "plus", "minus"),
    }[kind]
    return Task.from_arrays(x, y, split_seed=split_seed, test=test)


def net(inputs, outputs, width, unit=None):
    return nn.Sequential(nn.Linear(inputs, width), unit or nn.Tanh(), nn.Linear(width, outputs))


class Note(Callback):
    """Leaves a file that says where each population trained."""

    def __init__(self, folder, fail_at=None, die_at=None):
        self.folder, self.fail_at, self.die_at = Path(folder), fail_at, die_at

    def on_train_end(self, trainer, module):
        size, members = module.run.population.size, len(module.run.networks)
        if size == self.fail_at:
            raise RuntimeError("the callback broke")
        if size == self.die_at:
            os._exit(9)
        self.folder.mkdir(exist_ok=True)
        name = Path(trainer.default_root_dir).name
        (self.folder / name).write_text(f"{members} {os.getpid()} {threading.get_ident()}")


class Interrupt(Callback):
    def on_train_batch_end(self, *_):
        raise KeyboardInterrupt


class CountJobs(HydraCallback):
    def on_job_start(self, config, **_):
        with Path("jobs.txt").open("a") as file:
            print(config.model.hidden, file=file)
