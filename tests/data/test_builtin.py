import functools
import gzip
import hashlib
import http.server
import io
import socket
import threading

import numpy as np
import pytest
from scipy.io import savemat

import iwae
from iwae.data.readers import builtin
from iwae.data.readers.downloads import RemoteFile, fetch

CONTENT = b"some data"
CHECKSUM = "sha256:" + hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("IWAE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("IWAE_DATA_DIR", raising=False)


@pytest.fixture
def server(tmp_path):
    """Serves tmp_path on loopback."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}/"
        running.shutdown()


def test_mnist_splits(mnist):
    assert [len(split) for split in mnist.splits().values()] == [59_600, 400, 10_000]
    assert (mnist.train.labels[:4].tolist(), mnist.test.labels[:4].tolist()) == ([5, 0, 4, 1], [7, 2, 1, 0])


def test_download_tries_each_address_and_is_cached(server, tmp_path):
    (tmp_path / "file.gz").write_bytes(gzip.compress(CONTENT))
    file = RemoteFile("set", "file", CHECKSUM, (server + "gone", server + "file.gz"))
    assert fetch(file) == CONTENT
    (tmp_path / "file.gz").unlink()
    assert fetch(file) == CONTENT


def test_a_wrong_checksum_is_refused_and_not_kept(server, tmp_path):
    (tmp_path / "file").write_bytes(b"other data")
    with pytest.raises(iwae.IwaeError, match="wrong checksum"):
        fetch(RemoteFile("set", "file", CHECKSUM, (server + "file",)))
    assert not (tmp_path / "cache").exists()


def test_without_a_network_the_message_says_where_the_file_goes(tmp_path, monkeypatch):
    monkeypatch.setenv("IWAE_DATA_DIR", str(tmp_path))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        file = RemoteFile("set", "file", CHECKSUM, (f"http://127.0.0.1:{closed.getsockname()[1]}/file",))
        with pytest.raises(iwae.IwaeError, match=f"put it at {tmp_path}/set/file"):
            fetch(file)
    (tmp_path / "set").mkdir()
    (tmp_path / "set/file").write_bytes(CONTENT)
    assert fetch(file) == CONTENT


def test_fixed_mnist(fixed_mnist):
    data = fixed_mnist
    assert [len(split) for split in data.splits().values()] == [50_000, 10_000, 10_000]
    assert data.test.observed(1).equal(data.test.values.float())
    assert float(data.train.values.float().mean()) == pytest.approx(0.131, abs=0.002)


def test_omniglot_layout_and_split(server, tmp_path, monkeypatch):
    """On a stand-in with the published file's layout: an image in each column, itself column-major."""
    images = np.random.default_rng(0).random((1400, 28, 28)).astype(np.float32)
    columns, alphabets = images.transpose(0, 2, 1).reshape(-1, 784).T, np.eye(50)[np.arange(1400) % 50].T
    savemat(
        buffer := io.BytesIO(),
        {"data": columns, "target": alphabets, "testdata": columns[:, :9], "testtarget": alphabets[:, :9]},
    )
    (tmp_path / "chardata.mat").write_bytes(content := buffer.getvalue())
    blob = "git:" + hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    monkeypatch.setattr(builtin, "OMNIGLOT", RemoteFile("omniglot", "chardata.mat", blob, (server + "chardata.mat",)))
    data, order = iwae.load_dataset("omniglot"), np.random.RandomState(123).permutation(1400)
    np.testing.assert_array_equal(data.validation.values, images[order[-1345:]].reshape(-1, 784))
    np.testing.assert_array_equal(data.train.labels, order[:55] % 50)
    assert len(data.test) == 9
