"""Keep `kvstore dev`'s nodes running until told to stop."""

import signal
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from kvstore.testing import ClusterError, LocalCluster

if TYPE_CHECKING:
    from kvstore.backup.restore import Restored

_RESTART_S = 10
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def supervise(nodes: int, data: Path, port: int) -> None:
    _run(nodes, data, port, "curl -X PUT {}/v1/kv/greeting -d hello")
    click.echo(f"Stopped. The data stays in {data}.")


def open_backup(restore: "Callable[[Path], Restored]", data: Path | None, port: int) -> None:
    """Run one node on a restored copy, which is deleted afterwards unless it is in `data`."""
    from kvstore.cli.backups.refused import Refused
    from kvstore.cli.backups.restoring import show_tokens

    if data and data.exists() and any(path.name != "lost+found" for path in data.iterdir()):
        raise Refused(f"{data} is not empty, and a restore never overwrites data")
    with nullcontext(str(data)) if data else TemporaryDirectory("-kvstore") as place:
        restored = restore(Path(place, "node1"))
        click.echo(f"Restored the keys of revision {restored.old_revision}.")
        show_tokens(restored)
        variable = "KVSTORE_TOKEN=... " if restored.tokens else ""
        _run(1, Path(place), port, variable + "kvstore list --url {}")
    ending = f"stays in {data}; open it again with --nodes 1" if data else "has been deleted"
    click.echo(f"Stopped. The copy {ending}.")


def _run(nodes: int, data: Path, port: int, example: str) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, _stop_once)
    try:
        with LocalCluster(
            nodes, data=data, first_port=port, direct=True, show_logs=True
        ) as cluster:
            for node in cluster.ids:
                _announce(cluster, node)
            click.echo(f"Ready. Try: {example.format(cluster.urls[0])}")
            _restart_stopped_nodes(cluster)
    except ClusterError as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        pass


def _stop_once(*_: object) -> None:
    """A second signal would end this process before its nodes have stopped."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _announce(cluster: LocalCluster, node: int) -> None:
    click.echo(f"node {node}  {cluster.url(node)}  pid {cluster.pid(node)}")


def _restart_stopped_nodes(cluster: LocalCluster) -> None:
    restart_at: dict[int, float] = {}
    while True:
        time.sleep(0.2)
        for node in cluster.ids:
            if node not in restart_at and not cluster.is_running(node):
                click.echo(f"node {node} has stopped; restarting it in {_RESTART_S} s")
                restart_at[node] = time.monotonic() + _RESTART_S
            if node in restart_at and time.monotonic() >= restart_at[node]:
                del restart_at[node]
                try:
                    cluster.start(node)
                except ClusterError as error:
                    click.echo(str(error), err=True)
                else:
                    _announce(cluster, node)
