import gc
import os
import signal

import pytest

from kvstore.testing import LocalCluster
from tests.issuer import Issuer

pytest.register_assert_rewrite("tests.wire")
pytest_plugins = ["tests.workers"]


def pytest_collection_finish():
    """Keeps the garbage collector from walking all that was imported, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="session")
def no_signals_ignored():
    """Under `nohup` or a shell's `&`, the commands that tests start would ignore these too."""
    for name in "SIGHUP", "SIGINT", "SIGQUIT":
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # A child does not inherit a handler.


@pytest.fixture(autouse=True, scope="session")
def no_flags_from_the_environment():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("KVSTORE_")]:
            patch.delenv(name)
        yield


@pytest.fixture
def issuer(tmp_path):
    return Issuer(tmp_path)


@pytest.fixture
def launch():
    """Starts clusters that end with the test, and fails it if a node logged a traceback."""
    clusters = []

    def launch(*arguments, **options):
        clusters.append(LocalCluster(*arguments, **options))
        return clusters[-1]

    yield launch
    logs = "".join(cluster.log(node) for cluster in clusters for node in cluster.ids)
    for cluster in clusters:
        cluster.close()
    print(logs)
    assert "Traceback" not in logs
