"""Read the hourly files of KNMI, the Dutch weather service."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mlpkit.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# The first is the one that is forecast.
STATIONS = {
    260: "De Bilt",
    235: "De Kooy",
    240: "Schiphol",
    275: "Deelen",
    310: "Vlissingen",
    344: "Rotterdam",
    350: "Gilze-Rijen",
}
READINGS = (
    "temperature",
    "dew point",
    "pressure",
    "wind",
    "west wind",
    "south wind",
    "cloud",
    "rain",
    "radiation",
)
KEYS = ["STN", "YYYYMMDD", "HH"]
COLUMNS = [*KEYS, "T", "TD", "P", "FH", "DD", "N", "RH", "Q"]
MAX_YEARS = 100
MAX_BYTES = 1 << 30  # Of one file, unzipped.

_HEADER = re.compile(rb"(?i)(?<![^\r\n])(?=[^\r\n]*STN)(?=[^\r\n]*YYYYMMDD)[^,;\t\r\n]*([,;\t])[^\r\n]*")
_COMMENT = re.compile(rb"[\r\n]#[^\r\n]*")  # A whole line: pandas would also cut a row short at #N/A.


@dataclass(frozen=True)
class Observations:
    """times: (hours,), the end of every hour in turn, in UTC. readings: (hours, stations, readings), or NaN."""

    times: np.ndarray
    readings: np.ndarray

    def __getitem__(self, hours: slice) -> "Observations":
        return Observations(self.times[hours], self.readings[hours])


def read_stations(paths: Paths) -> Observations:
    """Text or zip files, or folders of them. A file may hold any stations and hours, in any order."""
    import pandas as pd

    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    tables = [_table(name, text) for path in given for name, text in _texts(Path(path).expanduser())]
    table = pd.concat(tables) if tables else pd.DataFrame(columns=COLUMNS)
    station = pd.Index(STATIONS).get_indexer(table["STN"])
    if lacking := [
        f"{name} ({number})" for number, name in STATIONS.items() if number not in table["STN"].values
    ]:
        raise InputError(
            f"There are no observations from {', '.join(lacking)}. Give all seven stations' files."
        )
    table, station = table[station >= 0], station[station >= 0]
    times = table["time"].to_numpy().astype("M8[h]")
    hour = (times - times.min()).astype(int)
    if hour.max() > MAX_YEARS * 8766:
        raise InputError(
            f"The files run from {times.min()} to {times.max()}, over {MAX_YEARS} years. Check the dates."
        )
    values = _readings(table)
    readings = np.full((hour.max() + 1, len(STATIONS), len(READINGS)), np.nan, np.float32)
    readings[hour, station] = values
    kept = readings[hour, station]
    for row in np.flatnonzero(((kept != values) & ~(np.isnan(kept) & np.isnan(values))).any(1))[:1]:
        raise InputError(
            f"Station {list(STATIONS)[station[row]]} has two different rows for {times[row]}:00. Keep one."
        )
    return Observations(times.min() + np.arange(len(readings)).astype("m8[h]"), readings)


def _texts(path: Path) -> Iterator[tuple[str, bytes]]:
    try:
        if path.is_dir():
            for file in sorted(path.iterdir()):
                if file.suffix.lower() in (".txt", ".csv", ".zip") and not file.name.startswith("."):
                    yield from _texts(file)
        elif path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                members = [m for m in archive.infolist() if not m.is_dir() and "/." not in f"/{m.filename}"]
                _check_size(path, sum(member.file_size for member in members))
                for member in members:
                    yield f"{member.filename} in {path}", archive.read(member)
        else:
            _check_size(path, path.stat().st_size)
            yield str(path), path.read_bytes()
    except (OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Give KNMI's hourly text or zip files.") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES >> 30} GiB. Give only the seven stations.")


def _table(name: str, text: bytes) -> "pd.DataFrame":
    """COLUMNS as numbers, and each row's `time`."""
    import pandas as pd

    if not (header := _HEADER.search(text, 0, 1 << 16)):
        raise InputError(f"{name} has no header with STN and YYYYMMDD. Give KNMI's hourly text files.")
    separator = header[1].decode()
    names = [re.sub(r"\W", "", cell).upper() for cell in header[0].decode("ascii", "ignore").split(separator)]
    if lacking := [column for column in COLUMNS if column not in names]:
        raise InputError(
            f"{name} lacks the column {lacking[0]}. Give hourly files with {', '.join(COLUMNS)}."
        )
    try:
        body = io.BytesIO(_COMMENT.sub(b"", text[header.end() :]))
        places = dict.fromkeys(map(names.index, COLUMNS), float)
        table = pd.read_csv(
            body, sep=separator, header=None, dtype=places, skipinitialspace=True, low_memory=False
        )
        if table.shape[1] != len(names):
            raise ValueError(f"its header has {len(names)} columns, but its rows have {table.shape[1]}")
        table = table.iloc[:, list(places)].set_axis(COLUMNS, axis=1).dropna(how="all")
        if not (table.round().eq(table) & (table.abs() < 1e8) | table.isna()).all(axis=None):
            raise ValueError("its cells must be whole numbers, such as tenths of a degree")
        if not (table[KEYS].notna().all(axis=None) and table["HH"].isin(range(1, 25)).all()):
            raise ValueError("every row needs its station, its date and an hour from 1 to 24")
        days, day = np.unique(table["YYYYMMDD"], return_inverse=True)
        dates = np.array(
            [f"{d // 10000:04}-{d // 100 % 100:02}-{d % 100:02}" for d in map(int, days)], "M8[D]"
        )
    except ValueError as error:
        cause = str(error).strip().rstrip(".")
        raise InputError(f"Cannot read {name}: {cause:.120}. Give the file as KNMI wrote it.") from error
    return table.assign(time=dates[day] + table["HH"].to_numpy(int).astype("m8[h]"))


def _readings(table: "pd.DataFrame") -> np.ndarray:
    """(rows, READINGS) in °C, hPa, m/s, eighths, mm and J/cm². The files count most of these in tenths."""
    wind, towards = table["FH"] / 10, np.radians(table["DD"] + 180)
    steady = wind * ~table["DD"].isin([0, 990])  # Calm, or with no one direction.
    columns = [
        table["T"] / 10,
        table["TD"] / 10,
        table["P"] / 10,
        wind,
        steady * np.sin(towards),
        steady * np.cos(towards),
        table["N"].clip(upper=8),  # 9 is a sky that cannot be seen.
        table["RH"].clip(lower=0) / 10,  # -1 is a trace.
        table["Q"],
    ]
    return np.column_stack(columns).astype(np.float32)
