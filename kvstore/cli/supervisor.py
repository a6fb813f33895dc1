"""Keep `kvstore dev`'s nodes running until told to stop."""

import signal
import time
from pathlib import Path

import click

from kvstore.testing import ClusterError, LocalCluster

_RESTART_S = 10


def supervise(nodes: int, data: Path, port: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with LocalCluster(
            nodes, data=data, first_port=port, direct=True, show_logs=True
        ) as cluster:
            for node in cluster.ids:
                _announce(cluster, node)
            click.echo(f"Ready. Try: curl -X PUT {cluster.urls[0]}/v1/kv/greeting -d hello")
            _restart_the_dead(cluster)
    except ClusterError as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        click.echo(f"Stopped. The data stays in {data}.")


def _announce(cluster: LocalCluster, node: int) -> None:
    click.echo(f"node {node}  {cluster.url(node)}  pid {cluster.pid(node)}")


def _restart_the_dead(cluster: LocalCluster) -> None:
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
