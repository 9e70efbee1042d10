"""Parts that watch, or trouble, a launcher's workers."""

import json
import os
from pathlib import Path

import torch
from lightning import Callback


class Witness(Callback):
    """Leaves a file for each population. A worker that trains `die_at` members dies."""

    def __init__(self, folder, die_at=None):
        self.folder, self.die_at = Path(folder), die_at

    def on_train_start(self, trainer, module):
        if len(module.run.networks) == self.die_at:
            os._exit(9)
        self.folder.mkdir(exist_ok=True)
        facts = {"process": os.getpid(), "threads": torch.get_num_threads()}
        (self.folder / Path(trainer.default_root_dir).name).write_text(json.dumps(facts))
