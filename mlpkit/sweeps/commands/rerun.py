"""`mlpkit rerun`: one trial of a run, from its settled config, in a folder of its own."""

from pathlib import Path

from mlpkit.errors import InputError
from mlpkit.sweeps.commands.past_run import read_trials, trusting
from mlpkit.sweeps.config.flat import Config
from mlpkit.sweeps.config.keys import DEVICE
from mlpkit.sweeps.config.trials import Proposal
from mlpkit.sweeps.driver import Outcome, Run
from mlpkit.sweeps.planning.tasks import describe_data, task_key
from mlpkit.sweeps.storage import folder
from mlpkit.sweeps.storage.trial_store import TrialStore, data_change


def rerun(
    run: Path, number: int, out: Path | None = None, device: str | None = None, trust: bool = False
) -> Outcome:
    """Its callbacks and loggers stay behind, as they may write to the first run's folder."""
    trial_store = read_trials(run, number)
    if device and not DEVICE.accepts(device):
        raise InputError(f"--device must be {DEVICE.wanted}, got {device}.")
    trial, out = trial_store.trials[number], out or Path(folder.new_name())
    if folder.read_facts(out) and TrialStore.load(out).trials[1:]:
        raise InputError(f"{out} holds a sweep. Give another --out.")
    changes: Config = {
        "out": str(out),
        "callbacks": {},
        "logger": {},
        "device": device or trial.config["device"],
    }
    proposal = Proposal(trial.config | changes, variants=[variant | changes for variant in trial.variants])
    with trusting(run, trial, trust), Run(out) as again:
        before = trial_store.data[task_key(trial.config)]
        if change := data_change(before, describe_data(trial.config, again.tasks)):
            raise InputError(f"Since {run} was trained, {change}. Restore it, or use mlpkit train.")
        again.train([proposal])
        return again.finish()
