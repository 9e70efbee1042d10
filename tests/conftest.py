import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from browser import chromium, visit  # noqa: F401
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# Triton reads this on import, and importing Lightning imports it.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("TRITON_INTERPRET", "1")


def lacking(what):
    """Only a missing GPU may skip a test in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}.", pytrace=False)
    pytest.skip(f"needs {what}")


@pytest.fixture(scope="session")
def data_folder():
    """`data_folder("faces")` is that set's folder under MLPKIT_DATA."""

    def find(name):
        root = os.environ.get("MLPKIT_DATA")
        if not root or not (Path(root) / name).exists():
            lacking(f"the {name} data in MLPKIT_DATA")
        return Path(root).resolve() / name

    return find


@pytest.fixture(scope="session")
def needs():
    """`needs(program="chromium")` gives its path; `needs(package="triton")` checks that it is installed."""

    def find(program=None, package=None):
        found = shutil.which(program) if program else importlib.util.find_spec(package)
        return found or lacking(program or package)

    return find


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not importlib.import_module("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")
