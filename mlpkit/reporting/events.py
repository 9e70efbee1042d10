"""A TensorBoard run on disk: its folder's name and its one event file."""

import hashlib
import re
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from mlpkit.errors import InputError
from mlpkit.overrides import spell

MAX_NAME = 120
FILES = "events.out.tfevents.*.mlpkit"


def spell_apart(value: object) -> str:
    """As `spell`, but text that would pass for another value, or for several, keeps its quotes."""
    misleading = r"(?s)[-+.\de]*|null|true|false|.*[,=\[{'].*"
    return spell(value, lambda text: repr(text) if re.fullmatch(misleading, text) else text)


def run_name(overrides: Mapping[str, object]) -> str:
    """`model.hidden=3,optim.lr=0.1`, or `default` for no overrides.

    A name that had to be cleaned or cut ends in a hash of the original. So does one with capitals, which some
    file systems do not tell from small letters.
    """
    text = ",".join(f"{key}={spell_apart(value)}" for key, value in overrides.items()) or "default"
    safe = re.sub(r"[^\w.,=+\[\]-]|^\.|\.$", "_", text).encode()[:MAX_NAME].decode(errors="ignore")
    if safe == text.lower() == text and text.isascii():
        return text
    return f"{safe}~{hashlib.sha256(ascii(text).encode()).hexdigest()[:12]}"


class EventFile:
    """A new event file, in place of those that mlpkit wrote to `run` before. It is never left open."""

    def __init__(self, run: Path, events: Iterable[Event]) -> None:
        now = time.time()
        # A running TensorBoard forgets the earlier file's points when it meets a second START.
        head = [
            Event(wall_time=now, file_version="brain.Event:2"),
            Event(wall_time=now, session_log=SessionLog(status=SessionLog.START)),
        ]
        content = _records(head) + _records(events)
        with _explained(run):
            run.mkdir(parents=True, exist_ok=True)
            earlier = list(run.glob(FILES))
            # TensorBoard reads files in order of name, and another machine's clock may be ahead.
            stamp = max([int(now), *(int(path.name.split(".")[3]) + 1 for path in earlier)])
            self.path = run / FILES.replace("*", f"{stamp}.{uuid4().hex[:8]}")
            self.path.write_bytes(content)
            # They are emptied, as TensorBoard's Python loader never gets past a file that has gone.
            for path in earlier:
                path.write_bytes(b"")

    def append(self, events: Iterable[Event]) -> None:
        """Does nothing once a newer file has taken this one's place."""
        content = _records(events)
        with _explained(self.path.parent), suppress(FileNotFoundError):
            if self.path.stat().st_size:
                with self.path.open("ab") as file:
                    file.write(content)


def remove_runs(folder: Path, keep: set[str]) -> None:
    """Remove mlpkit's event files from all other runs, and the folders that this leaves empty."""
    with _explained(folder):
        for path in list(folder.glob(f"*/{FILES}")):
            if path.parent.name not in keep:
                path.unlink(missing_ok=True)
                with suppress(OSError):
                    path.parent.rmdir()


def _records(events: Iterable[Event]) -> bytes:
    """TFRecords: a length, then the event, each with its masked checksum.

    TensorBoard's `RecordWriter` gives the same bytes, but its checksum in Python triples the cost of a run.
    """
    from google_crc32c import value as crc32c

    pieces = []
    for event in events:
        content = event.SerializeToString()
        for piece in (struct.pack("<Q", len(content)), content):
            crc = crc32c(piece)
            pieces += [piece, struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)]
    return b"".join(pieces)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(
            f"Cannot write {folder}: {cause}. Choose a writable place with free space."
        ) from error
