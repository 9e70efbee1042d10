"""Find a data set's files, check them, and fetch those that are missing."""

import hashlib
import os
import shutil
import tarfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from mlpkit.data.sources import SOURCES, Source
from mlpkit.errors import InputError, check_choice

TIMEOUT = 30  # Seconds of silence from a server.


def data_root() -> Path:
    """The folder that MLPKIT_DATA names, or else the user's cache."""
    if named := os.environ.get("MLPKIT_DATA"):
        return Path(named).expanduser().absolute()
    import pooch

    return Path(pooch.os_cache("mlpkit"))


def download(tasks: Sequence[str] = ()) -> dict[str, Path]:
    """Fetch what `tasks` lack, or all tasks if none is named. Gives the folder of each that has files."""
    for task in tasks:
        check_choice("The task to download", task, SOURCES)
    return {task: _provide(task, data_root(), fetch=True) for task in tasks or SOURCES if SOURCES[task]}


def locate(task: str, root: Path) -> Path:
    """The task's folder in `root`, checked. With MLPKIT_DATA set, only `download` fetches."""
    return _provide(task, root, fetch=not os.environ.get("MLPKIT_DATA"))


def _provide(task: str, root: Path, fetch: bool) -> Path:
    command = f"`mlpkit download {task}`"
    with ExitStack() as drafts:
        fetched: dict[str, Path] = {}  # By address, since several sources may share one archive.
        for source in SOURCES[task]:
            path = root / source.path
            try:
                if not path.exists():
                    if not fetch:
                        raise InputError(
                            f"{path} is missing. Run {command}, or correct or unset MLPKIT_DATA."
                        )
                    path.parent.mkdir(parents=True, exist_ok=True)
                    scratch = drafts.enter_context(TemporaryDirectory(prefix=".download-", dir=path.parent))
                    _fetch(source, path, task, Path(scratch), fetched)
                if _checksum(source, path) != source.sha256:
                    raise InputError(f"{path} is corrupt: its SHA-256 is wrong. Delete it and run {command}.")
            except OSError as error:
                fix = f"Set MLPKIT_DATA to another folder and run {command}"
                raise InputError(f"Cannot use {path}: {error.strerror or error}. {fix}.") from error
    return root / task


def _fetch(source: Source, path: Path, task: str, scratch: Path, fetched: dict[str, Path]) -> None:
    """Only what is whole and checked is renamed into place, so processes that fetch at once do no harm."""
    import pooch
    from requests import RequestException

    fix = f"run `mlpkit download {task}` on another machine, copy its folder here and name it in MLPKIT_DATA"
    draft = scratch / "file"
    try:
        if not source.members or source.url not in fetched:
            pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=1 << 16)(source.url, str(draft), None)
        if source.members:
            draft = _unpack(source, fetched.setdefault(source.url, draft), scratch / "folder")
        sound = _checksum(source, draft) == source.sha256
    except RequestException as error:
        cause = "the connection failed" if error.response is None else f"HTTP {error.response.status_code}"
        raise InputError(f"Cannot download {source.url}: {cause}. Check the network, or {fix}.") from error
    except (tarfile.TarError, EOFError):
        sound = False
    if not sound:
        raise InputError(f"{source.url} did not give the expected file. Try again, or {fix}.")
    try:
        draft.replace(path)
    except OSError:
        if not path.exists():  # Otherwise another process was first.
            raise


def _unpack(source: Source, archive: Path, folder: Path) -> Path:
    pattern = PurePosixPath("*", source.inside, source.members)
    depth = len(PurePosixPath(source.members).parts)
    folder.mkdir()
    with tarfile.open(archive) as tar:
        for member in tar:
            name = PurePosixPath(member.name)
            wanted = (
                len(name.parts) == len(pattern.parts) and name.match(str(pattern)) and ".." not in name.parts
            )
            if wanted and member.isfile() and (content := tar.extractfile(member)):
                target = folder.joinpath(*name.parts[-depth:])
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
    return folder


def members(folder: Path, pattern: str) -> list[str]:
    """Sorted paths within `folder`, without the hidden files that copying from a Mac leaves."""
    found = (path for path in folder.glob(pattern) if not path.name.startswith("."))
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _checksum(source: Source, path: Path) -> str:
    if not source.members:
        return _sha256(path.read_bytes())
    lines = (f"{_sha256((path / name).read_bytes())}  {name}\n" for name in members(path, source.members))
    return _sha256("".join(lines).encode())


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
