"""Users' config folders, which hold other things too: a run's has `tensorboard/`, a project's may have `out/`."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry

from mlpkit.sweeps.config.keys import COMMON, OBJECTS


class FileConfigSource(file_config_source.FileConfigSource):
    """A worker registers Hydra's class again, and would refuse to find one of another name in its place."""

    def is_group(self, config_path: str) -> bool:
        return COMMON.get(config_path, OBJECTS) is OBJECTS and super().is_group(config_path)


@contextmanager
def keys_before_folders() -> Iterator[None]:
    """Hydra would take every subfolder for a config group, and so refuse to set the key of its name."""
    types = SourcesRegistry.instance().types
    usual, types["file"] = types["file"], FileConfigSource
    try:
        yield
    finally:
        types["file"] = usual
