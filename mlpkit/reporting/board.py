"""A finished sweep in TensorBoard: a run for each setting, with its row of the HParams table."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.types_pb2 import DT_FLOAT
from tensorboard.plugins.hparams import api_pb2
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from mlpkit.reporting.curves import Curves, curve_events, over_seeds, scalar_event
from mlpkit.reporting.events import EventFile, remove_runs, run_name, spell_apart

MAX_SETTINGS = 200  # TensorBoard's pages stall at about 250 runs.
MAX_SEED_RUNS = 1024
MODEL_RUN = "chosen-model"
# TensorBoard hides a row whose text JSON would escape, so all other characters are written as in a URL.
VERBATIM = " !#$%&'()*+,/:;<=>?@[]^`{|}"


@dataclass(frozen=True)
class Setting:
    """All the seeds of one setting.

    overrides: the varied keys that apply to it, without the seed.
    seeds: what tells its trials apart, such as `[{"seed": 0}, {"seed": 1}]`.
    curves, diverged: a row and a flag for each of `seeds`.
    metrics: its final figures, such as the mean `val_accuracy`. None and NaN are left out.
    """

    overrides: Mapping[str, object]
    seeds: Sequence[Mapping[str, object]]
    curves: Curves
    diverged: Sequence[bool]
    metrics: Mapping[str, float | None]


def write_settings(folder: Path, settings: Iterable[Setting], each_seed: bool = False) -> int:
    """Write the runs whole, in place of all that `CurveWriter` or an earlier call wrote to `folder`.

    Give `settings` best first: only `MAX_SETTINGS` are taken, and their number is returned.
    `each_seed` adds a run for each of their first `MAX_SEED_RUNS` seeds.
    """
    folder, shown = Path(folder), list(islice(settings, MAX_SETTINGS))
    names = {MODEL_RUN}
    for setting, row in zip(shown, _table([setting.overrides for setting in shown]), strict=True):
        names.add(name := run_name(setting.overrides))
        series, now = over_seeds(setting.curves, setting.diverged), time.time()
        # The dot sorts these before the curves in the HParams table, and after them on the other pages.
        final = {f"mean.final/{key}": value for key, value in setting.metrics.items() if value is not None}
        epochs = max(map(len, series.values()), default=0)
        session = _session(row, failed=all(setting.diverged), now=now)
        EventFile(folder / name, [*curve_events(series), scalar_event(final, epochs, now), session])
    seeds = ((setting, index) for setting in shown for index in range(len(setting.seeds)))
    for setting, index in islice(seeds, MAX_SEED_RUNS if each_seed else 0):
        if (name := run_name({**setting.overrides, **setting.seeds[index]})) not in names:
            names.add(name)
            own = {curve: rows[index : index + 1] for curve, rows in setting.curves.items()}
            EventFile(folder / name, curve_events(over_seeds(own, setting.diverged[index : index + 1])))
    remove_runs(folder, keep=names)
    return len(shown)


def _table(settings: Sequence[Mapping[str, object]]) -> list[dict[str, object]]:
    """A row a setting. TensorBoard hides the rows of a column that mixes types, so such a column is text."""
    rows: list[dict[str, object]] = [{} for _ in settings]
    for key in dict.fromkeys(key for overrides in settings for key in overrides):
        numeric = all(_is_number(overrides[key]) for overrides in settings if key in overrides)
        for row, overrides in zip(rows, settings, strict=True):
            if key in overrides:
                row[key] = overrides[key] if numeric else spell_apart(overrides[key])
    return [row or {"setting": "default"} for row in rows]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _session(row: Mapping[str, object], failed: bool, now: float) -> Event:
    """A run's own values and status. An experiment summary would hide the columns of any other sweep."""
    start, end = HParamsPluginData(), HParamsPluginData()
    start.session_start_info.start_time_secs = end.session_end_info.end_time_secs = now
    for key, value in row.items():
        if isinstance(value, str):
            start.session_start_info.hparams[key].string_value = quote(
                value, VERBATIM, errors="backslashreplace"
            )
        else:
            start.session_start_info.hparams[key].number_value = value
    end.session_end_info.status = api_pb2.STATUS_FAILURE if failed else api_pb2.STATUS_SUCCESS
    event = Event(wall_time=now)
    # The plug-in's `metadata` module does the same, but imports 200 others, which takes a tenth of a second.
    for name, data in (("start", start), ("end", end)):
        entry = event.summary.value.add(tag=f"_hparams_/session_{name}_info")
        entry.metadata.plugin_data.plugin_name = "hparams"
        entry.metadata.plugin_data.content = data.SerializeToString()
        entry.tensor.dtype = DT_FLOAT
        entry.tensor.tensor_shape.dim.add(size=0)
    return event
