"""`kvstore init`."""

import os
import re
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import click

from kvstore.api import addresses
from kvstore.api.addresses import PEER_PORT_OFFSET, Address
from kvstore.api.certificate_names import is_reserved
from kvstore.api.errors import KVError
from kvstore.cli import options

_PORT = 7400
_DAYS_MAX = 10 * 365
_HOST_NAME = r"(?=.{1,253}$)([a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}"


def _host(text: str) -> str:
    host = text.strip().lower()
    try:
        if not (address := ip_address(host)).is_unspecified and "%" not in host:
            return str(address)
    except ValueError:
        if re.fullmatch(_HOST_NAME, host) and not host.rpartition(".")[2].isdigit():
            if is_reserved(host):
                message = f"{host} stands for an id in certificates; give the full host name"
                raise ValueError(message) from None
            return host
    raise ValueError(f"{text!r} is not a host's name or address, such as db1.example or 10.0.0.1")


def _place(text: str) -> Address:
    if text.count(":") != 1 and "]:" not in text:
        return Address(_host(text.strip("[]")), _PORT)
    host, port = addresses.parse(text)
    if port + PEER_PORT_OFFSET > 65535:
        raise ValueError(f"{text!r} leaves no port for peers, which is {PEER_PORT_OFFSET} higher")
    return Address(_host(host), port)


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.argument("hosts", nargs=-1, type=_place, metavar="[HOST[:PORT]]...")
@click.option("--add", type=_place, metavar="HOST[:PORT]", help="Add a node that will join.")
@click.option(
    "--client",
    metavar="NAME",
    help="Make a certificate for an access token, given by name or id. A name is looked up in "
    "the cluster, with KVSTORE_URL and KVSTORE_TOKEN if they are set.",
)
@click.option("--renew", is_flag=True, help="Replace every node's and client's certificate.")
@click.option(
    "--name",
    "names",
    type=_host,
    multiple=True,
    metavar="HOST",
    help="Another name for every node, such as a load balancer's. May be repeated.",
)
@options.option(
    "--valid-for", type=options.duration, default="730d", help="The life of the certificates."
)
def init(
    directory: Path,
    hosts: tuple[Address, ...],
    add: Address | None,
    client: str | None,
    renew: bool,
    names: tuple[str, ...],
    valid_for: float,
) -> None:
    """Make a CA, an admin token, and each node's certificate and settings.

    DIRECTORY must be new or empty. It gets ca.pem, which lasts 20 years, ca-key.pem, admin.token,
    and a folder for each node. A node serves clients on PORT, by default 7400, and its peers on
    PORT + 100. It listens on all its interfaces, unless HOST is loopback. Only their owner can read
    the keys and the token, and only --renew overwrites a file.

    \b
      kvstore init cluster db1.example db2.example db3.example
      kvstore init cluster --add db4.example
      kvstore init cluster --client kubernetes
      kvstore init cluster --renew
    """
    from kvstore.setup import directory as setup

    if [bool(hosts), bool(add), bool(client), renew].count(True) != 1:
        raise click.UsageError("give the nodes' hosts, or --add HOST, --client NAME or --renew")
    if renew and names:
        raise click.UsageError("--renew keeps each certificate's names; leave out --name")
    if client and names:
        raise click.UsageError("a client's certificate names only its token; leave out --name")
    if valid_for > _DAYS_MAX * 86_400_000:
        raise click.UsageError(f"--valid-for may be at most {_DAYS_MAX}d")
    expiry = timedelta(milliseconds=valid_for)
    try:
        if add:
            _say_added(directory, setup.add(directory, add, names, expiry), add)
        elif client:
            token_id = _token_id(client, directory)
            _say_certified(setup.add_client(directory, client, token_id, expiry), token_id)
        elif renew:
            for path in setup.renew(directory, expiry):
                click.echo(f"Renewed {path}")
            click.echo("Copy each over its owner's cert.pem. A node needs no restart.")
        else:
            setup.create(directory, hosts, names, expiry)
            _say_created(directory, hosts)
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(f"{error.filename or directory}: {error.strerror}") from None


def _token_id(name: str, directory: Path) -> int:
    """An id needs no cluster, so that the CA's key can stay on a machine that reaches none."""
    if re.fullmatch("[0-9a-f]{16}", name):
        return int(name, 16)
    ids = [token["id"] for token in _list_tokens(directory) if token["name"] == name]
    if not ids:
        raise ValueError(f"no token is named {name!r}; make one with `kvstore token create`")
    if len(ids) > 1:
        raise ValueError(f"{len(ids)} tokens are named {name!r}; give one's id: {', '.join(ids)}")
    return int(ids[0], 16)


def _list_tokens(directory: Path) -> list[dict[str, Any]]:
    from kvstore import Client
    from kvstore.setup.directory import urls_of

    urls = os.environ.get("KVSTORE_URL") or urls_of(directory)
    admin = os.environ.get("KVSTORE_TOKEN") or (directory / "admin.token").read_text()
    try:
        with Client(urls, token=admin, ca=directory / "ca.pem") as db:
            return db.tokens()
    except KVError as error:
        raise ValueError(
            f"cannot list the cluster's tokens: {error.message}. Set KVSTORE_URL and an admin's "
            "KVSTORE_TOKEN, or give the token's id in place of its name"
        ) from None


def _say_certified(folder: Path, token_id: int) -> None:
    click.echo(
        f"Made cert.pem, key.pem and ca.pem in {folder}, for token {token_id:016x}.\n"
        "Whoever has key.pem has that token's grants, until the token is revoked or expires."
    )


def _say_created(directory: Path, hosts: tuple[Address, ...]) -> None:
    import shlex

    click.echo("Copy each node's folder to its machine, and start the node there:\n")
    for node, host in enumerate(hosts, 1):
        click.echo(f"  kvstore serve --settings node{node}/settings.env  # On {host.host}")
    root = shlex.quote(str(directory.absolute()))
    urls = shlex.quote(",".join(f"https://{host}" for host in hosts))
    click.echo(
        "\nThen, for clients:\n\n"
        f"  export KVSTORE_URL={urls}\n"
        f"  export KVSTORE_CA={root}/ca.pem\n"
        f"  export KVSTORE_TOKEN=$(cat {root}/admin.token)\n\n"
        f"Keep ca-key.pem and admin.token in {directory} private. No node needs them."
    )


def _say_added(directory: Path, node: int, host: Address) -> None:
    click.echo(
        "Unless the running nodes have KVSTORE_CLUSTER in their settings, add it with the id that\n"
        "`kvstore status` shows, and restart them one at a time. A lone node needs that to grow.\n"
        f"Copy {directory}/node{node} to {host.host}. Its first start needs an admin token:\n\n"
        f"  KVSTORE_TOKEN=... kvstore serve --settings node{node}/settings.env"
    )
