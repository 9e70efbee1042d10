"""Downloads, from a server on loopback."""

import hashlib
import io
import socket
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pooch
import pytest

from mlpkit.data import downloads
from mlpkit.data.downloads import data_root, download, locate
from mlpkit.data.sources import SOURCES, Source
from mlpkit.errors import InputError

PICTURES = {"a/a_4.pgm": b"first", "b/b_4.pgm": b"second"}


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves a set named "toy", and takes the real addresses out of reach."""
    strays = {
        "top/faces/a/a_2.pgm": b"large",
        "top/faces/../up_4.pgm": b"out",
        "top/x/faces/c/c_4.pgm": b"deep",
    }
    packed = archive({f"top/faces/{name}": content for name, content in PICTURES.items()} | strays)
    site = SimpleNamespace(
        pages={"/list": b"names", "/pack": packed}, asked=[], root=tmp_path / "data", gate=None
    )
    site.whole = {"toy/list": b"names"} | {f"toy/faces/{name}": content for name, content in PICTURES.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            if site.gate:
                site.gate.wait(20)
            self.send_response(200 if self.path in site.pages else 404)
            self.end_headers()
            self.wfile.write(site.pages.get(self.path, b""))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.url = f"http://127.0.0.1:{server.server_port}"
        listing = "".join(f"{sha256(content)}  {name}\n" for name, content in PICTURES.items())
        toy = (
            Source("toy/list", sha256(b"names"), f"{site.url}/list"),
            Source("toy/faces", sha256(listing.encode()), f"{site.url}/pack", "faces", "*/*_4.pgm"),
        )
        monkeypatch.setattr(downloads, "SOURCES", {"digits": (), "toy": toy})
        monkeypatch.setattr(pooch, "os_cache", lambda _: site.root)
        monkeypatch.delenv("MLPKIT_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        server.shutdown()


def test_only_the_wanted_files_are_kept_and_they_are_fetched_once(site):
    assert locate("toy", data_root()) == site.root / "toy"
    assert download() == {"toy": site.root / "toy"}
    assert files_in(site.root) == site.whole
    assert site.asked == ["/list", "/pack"]


def test_an_archive_that_several_sources_share_is_fetched_once(site):
    listing = f"{sha256(b'large')}  a_2.pgm\n".encode()
    downloads.SOURCES["toy"] += (
        Source("toy/deeper/large", sha256(listing), f"{site.url}/pack", "faces/a", "*_2.pgm"),
    )
    download()
    assert files_in(site.root) == site.whole | {"toy/deeper/large/a_2.pgm": b"large"}
    assert site.asked == ["/list", "/pack"]


def test_a_named_folder_is_filled_only_on_request_and_read_without_pooch(site, tmp_path, monkeypatch):
    monkeypatch.setenv("MLPKIT_DATA", str(tmp_path / "mine"))
    with pytest.raises(InputError, match=r"list is missing. Run `mlpkit download toy`"):
        locate("toy", data_root())
    assert not site.asked
    download(["toy", "digits"])
    assert files_in(tmp_path / "mine") == site.whole
    (tmp_path / "mine/toy/faces/a/._a_4.pgm").write_text("left by a Mac")
    monkeypatch.setitem(sys.modules, "pooch", None)
    assert locate("toy", data_root()) == tmp_path / "mine/toy"


@pytest.mark.parametrize("name", ["list", "faces/b/b_4.pgm"])
def test_a_corrupt_file_is_named_and_left_alone(site, name):
    download()
    (site.root / "toy" / name).write_bytes(b"edited")
    with pytest.raises(InputError, match=f"{name.split('/')[0]} is corrupt.*Delete it"):
        download()
    assert files_in(site.root) == site.whole | {f"toy/{name}": b"edited"}


@pytest.mark.parametrize(
    ("page", "change", "message"),
    [
        ("/list", lambda _: b"<html>Log in</html>", "did not give the expected file"),
        ("/pack", lambda _: b"<html>Log in</html>", "did not give the expected file"),
        ("/pack", lambda content: content[:-60], "did not give the expected file"),
        ("/pack", lambda _: archive({"top/faces/a/a_4.pgm": b"first"}), "did not give the expected file"),
        ("/pack", lambda _: None, "HTTP 404"),
    ],
)
def test_a_bad_download_leaves_nothing_and_can_be_tried_again(site, page, change, message):
    good = site.pages.pop(page)
    if bad := change(good):
        site.pages[page] = bad
    with pytest.raises(InputError, match=message):
        download()
    assert files_in(site.root) == ({} if page == "/list" else {"toy/list": b"names"})
    site.pages[page] = good
    download()
    assert files_in(site.root) == site.whole


def test_no_network_gives_the_fix(site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/list"
        downloads.SOURCES["toy"] = (replace(downloads.SOURCES["toy"][0], url=url),)
        with pytest.raises(InputError, match=r"the connection failed. Check the network.*MLPKIT_DATA"):
            download()
    assert files_in(site.root) == {}


@pytest.mark.parametrize(("which", "name"), [(0, "toy/list"), (1, "toy/faces")])
def test_downloads_at_once_do_not_disturb_each_other(site, which, name):
    # They share nothing but the folder, as processes would. The server answers once all have asked.
    site.gate = threading.Barrier(3)
    downloads.SOURCES["toy"] = downloads.SOURCES["toy"][which : which + 1]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda _: download(), range(3)))
    assert found == [{"toy": site.root / "toy"}] * 3
    assert files_in(site.root) == {path: content for path, content in site.whole.items() if name in path}


def test_a_wrong_name_or_folder_is_refused_before_any_download(site):
    with pytest.raises(InputError, match="one of digits, toy, got 'tyo'"):
        download(["toy", "tyo"])
    site.root.write_text("a file")
    with pytest.raises(InputError, match="Set MLPKIT_DATA to another folder"):
        download()
    assert not site.asked


@pytest.fixture
def real(data_folder):
    return files_in(data_folder("faces") / "faces")


def test_the_real_faces_come_through_an_archive(real, site):
    site.pages["/pack"] = archive({f"repo-commit/faces/{name}": content for name, content in real.items()})
    downloads.SOURCES["faces"] = (replace(SOURCES["faces"][-1], url=f"{site.url}/pack"),)
    assert files_in(download(["faces"])["faces"] / "faces") == real
