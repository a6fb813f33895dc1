"""Ways to harm a node's files, and what the tests of that share."""

import os
import shutil

from tests.wire import Http, eventually, put

VALUES = {f"key{n:03d}": f"value{n:03d}" for n in range(300)}
LOG, STATE = "log/0000000001.log", "state-1/data.mdb"
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def fill(cluster):
    """Returns once every node has it all in LMDB."""
    http, items = Http(cluster.url(1)), list(VALUES.items())
    assert http.request("PUT", "/v1/sessions/ann/cart", b"socks", timeout=60).ok
    for at in range(0, len(items), 30):
        assert http.txn({"then": [put(*item) for item in items[at : at + 30]]}, timeout=60).ok
    for node in cluster.ids:
        data = cluster.data(node)
        eventually(lambda data=data: b"value299" in (data / STATE).read_bytes())
        eventually(lambda data=data: b"socks" in (data / "sessions" / STATE).read_bytes())


def assert_whole(cluster, node):
    http = Http(cluster.url(node))
    assert http.values(prefix="key", timeout=60) == VALUES
    eventually(lambda: http.request("GET", "/v1/sessions/ann/cart").body == b"socks")


def await_repair(cluster, node, times=1):
    eventually(lambda: cluster.log(node).count(": repaired.") == times)
    assert_whole(cluster, node)


def flip_in(text):
    """In place, so that a running node sees it."""

    def flip(file):
        data, at = file.read_bytes(), -1
        assert text in data
        with file.open("r+b", buffering=0) as opened:
            while (at := data.find(text, at + 1)) != -1:
                os.pwrite(opened.fileno(), bytes([text[-1] ^ 0x40]), at + len(text) - 1)

    return flip


def hide_a_row(file):
    """Lower the count of rows in a page. No row's checksum covers it, and no order is upset."""
    data, at = file.read_bytes(), -1
    with file.open("r+b", buffering=0) as opened:
        while (at := data.find(b"value150", at + 1)) != -1:
            count_at = at - at % PAGE_BYTES + 12
            os.pwrite(opened.fileno(), bytes([data[count_at] - 2]), count_at)


def cut(file):
    """In half, not counting the zeros at its end."""
    os.truncate(file, len(file.read_bytes().rstrip(b"\0")) // 2)


def empty(file):
    os.truncate(file, 0)


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def contents(directory):
    """Of the files that hold data."""
    files = [*directory.glob("**/*.log"), *directory.glob("**/data.mdb")]
    return {file.relative_to(directory): file.read_bytes().rstrip(b"\0") for file in files}
