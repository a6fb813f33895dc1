"""`kvstore backup`, `verify` and `restore`."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kvstore.api.addresses import NODE_ID_MAX, Address
from kvstore.api.addresses import parse as parse_address
from kvstore.cli.backups.flags import cluster_option, encrypt_to_option, identity_option
from kvstore.cli.connecting import administering
from kvstore.cli.moments import moment
from kvstore.cli.options import F, option
from kvstore.cli.output import Output

if TYPE_CHECKING:
    from kvstore.backup.encryption import Identity, Recipient
    from kvstore.cli.admin import Admin
    from kvstore.cli.moving.connection import Credentials

at_option = option(
    "--at",
    type=moment,
    metavar="REVISION|TIME",
    help="Rewind the keys to a revision (42), an age (10m) or a time (2030-01-31T14:05Z).",
)
keep_tokens_option = option(
    "--keep-tokens", is_flag=True, help="Keep the source's access tokens, and list them."
)
new_tokens_option = option(
    "--new-tokens", is_flag=True, help="End all access tokens, and print a new admin token."
)
missed_revocations_option = option(
    "--allow-missed-revocations",
    is_flag=True,
    help="With --keep-tokens, go on though a later file of the archive, which may revoke some, "
    "is missing or bad.",
)
_json_option = option("--json", "as_json", is_flag=True, help="Print JSON.")

_ETCD, _ETCD_PORT = "etcd://", 2379
_ETCDCTL_ENDPOINT = re.compile(r"https?://.*|[^/]+:\d+")

_RESTORED = """\
Restored the keys of revision {old_revision} into {data}, as node {node} of new cluster {cluster}.
Stop every node of the old cluster.
"""
_MOVED = """\
Copied etcd's keys and leases into {data}, as node {node} of new cluster {cluster}.
etcd's users and roles are not copied. Stop every member of etcd.
"""
_NEXT_STEPS = """
If the nodes have settings files, as `kvstore init` makes, add this line to each file:
  KVSTORE_CLUSTER={cluster}
Then start this node as usual. Start each other node with an empty data directory,
with --join URL_OF_THIS_NODE, and with an admin token in KVSTORE_TOKEN.

Without settings files, start this node with these flags, now and at every later start:
  kvstore serve --id {node} --data {data} --cluster {cluster}
Then start each other node, with an id of its own and an empty directory:
  kvstore serve --id ID --data DIR --cluster {cluster} --join URL_OF_THIS_NODE
"""


_BACKUP_DETAILS = """
Only its owner can read FILE. A local file is replaced, and one in an object store never is. It
warns of members that were left out, and with --json it prints the manifest.

--timeout is how long each node may be silent. A pipe cannot start again, so `backup -` exits with 4
if a node fails part of the way through. Every reader refuses that part.

--encrypt-to takes a public key of age or SSH, and `age -d` can decrypt the result too. Plugins and
post-quantum keys are refused.
"""


@click.command(epilog=_BACKUP_DETAILS)
@click.argument("file")
@encrypt_to_option
@administering
def backup(db: Admin, out: Output, file: str, recipients: list[Recipient]) -> None:
    """Save keys, history and sessions to FILE, while writes go on.

    FILE may be - for standard output, or a URL such as s3://BUCKET/NAME. Each node is tried in
    turn. FILE appears only once the new backup is whole, verified and synced.
    """
    from kvstore.backup.manifest import left_out_text
    from kvstore.cli.backups.saving import save

    manifest, size = save(db, file, recipients)
    if file == "-":
        click.echo(f"Sent revision {manifest.revision}, {size:,} bytes.", err=True)
    elif out.as_json:
        out.json(manifest)
    else:
        out.line([f"Saved revision {manifest.revision} to {file}, {size:,} bytes."])
    if manifest.left_out:
        click.echo(f"Warning: left out {left_out_text(manifest)}.", err=True)


_VERIFY_DETAILS = """
It also checks every row, on a copy in TMPDIR or else beside the file.

--identity takes a file from age-keygen, and asks for its passphrase if it has one. It also takes an
SSH private key that has no passphrase.
"""


@click.command(epilog=_VERIFY_DETAILS)
@click.argument("source")
@identity_option
@cluster_option
@_json_option
def verify(source: str, identities: list[Identity], cluster: str | None, as_json: bool) -> None:
    """Check every byte of a backup or an archive, and show what `restore --at` can reach.

    SOURCE is a file or a directory, a URL such as s3://BUCKET/PATH, or - for standard input.
    """
    from kvstore.cli.backups import verifying

    with Output(as_json) as out:
        verifying.verify(source, cluster, identities, out)


def _source(context: click.Context, parameter: click.Parameter, text: str) -> str | Address:
    if not text.startswith(_ETCD):
        if _ETCDCTL_ENDPOINT.fullmatch(text) and not Path(text).exists():
            raise click.BadParameter(
                "to copy from etcd, give one member as etcd://HOST:PORT, with --cacert if it has "
                "TLS. A backup or an archive is a path, or an s3://, gs:// or az:// URL"
            )
        return text
    place = text.removeprefix(_ETCD).removesuffix("/")
    if set(place) & set("@/,"):  # The message must not repeat a password.
        raise click.BadParameter("give one member as etcd://HOST:PORT, and any user with --user")
    try:
        return parse_address(place if ":" in place.rpartition("]")[2] else f"{place}:{_ETCD_PORT}")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _etcdctl_option(name: str, metavar: str, help: str) -> Callable[[F], F]:
    variable = f"ETCDCTL_{name.upper()}"
    return click.option(f"--{name}", metavar=metavar, help=help, envvar=variable, show_envvar=True)


_RESTORE_DETAILS = """
It checks every row that it reads, and prints the commands that start and join the new cluster. With
--json it prints `cluster`, `old_revision`, `revision`, `tokens`, `admin_token` and `sessions_ms`.

--at takes the forms of `revert --to`. It is refused if it is after what the source holds, because
later writes may be missing. A backup reaches to the time that `verify` prints. A directory reaches
to its last log entry, and no entry after --at is run.
"""


@click.command(epilog=_RESTORE_DETAILS)
@click.argument("source", callback=_source)
@option("--data", type=click.Path(path_type=Path), required=True, help="A new or empty directory.")
@option("--id", "node", type=click.IntRange(0, NODE_ID_MAX), default=1, help="The new node.")
@at_option
@keep_tokens_option
@new_tokens_option
@missed_revocations_option
@identity_option
@cluster_option
@_etcdctl_option("cacert", "FILE", "The CA of etcd's certificate. It turns on TLS.")
@_etcdctl_option("cert", "FILE", "A client certificate for etcd.")
@_etcdctl_option("key", "FILE", "That certificate's key.")
@_etcdctl_option("user", "NAME[:PASSWORD]", "A user of etcd who may read everything.")
@_etcdctl_option("password", "PASSWORD", "That user's password. Without one, it is asked for.")
@_json_option
def restore(
    source: str | Address,
    data: Path,
    node: int,
    at: int | float | None,
    keep_tokens: bool,
    new_tokens: bool,
    allow_missed_revocations: bool,
    identities: list[Identity],
    cluster: str | None,
    as_json: bool,
    **etcdctl: str | None,
) -> None:
    """Make a one-node cluster from a backup, an archive, a stopped node's directory, or etcd.

    SOURCE is a path, a URL such as s3://BUCKET/PATH, - for standard input, or etcd://HOST:PORT.
    It never overwrites data, and leaves nothing behind if it fails. Leases and locks end, except
    those of etcd. A source that has access tokens needs --keep-tokens or --new-tokens.
    """
    import shlex

    from kvstore.backup.manifest import time_text
    from kvstore.cli.backups import restoring

    if isinstance(source, str):
        restored = restoring.restore(
            source,
            data,
            node,
            at=at,
            keep_tokens=keep_tokens,
            new_tokens=new_tokens,
            allow_missed_revocations=allow_missed_revocations,
            cluster=cluster,
            identities=identities,
        )
    elif at is not None or keep_tokens:
        raise click.UsageError(
            "etcd is copied as it is now, with no users; leave out --at and --keep-tokens"
        )
    else:
        restored = restoring.move_in(source, _credentials(etcdctl), data, node, new_tokens)
    if as_json:
        with Output(as_json) as out:
            out.json(restored._asdict())
    else:
        text = (_RESTORED if isinstance(source, str) else _MOVED) + _NEXT_STEPS
        click.echo(text.format(**restored._asdict(), node=node, data=shlex.quote(str(data))))
        if taken_ms := restored.sessions_ms:
            click.echo(f"Sessions are as in the backup that was taken at {time_text(taken_ms)}.")
        restoring.show_tokens(restored)


def _credentials(flags: dict[str, str | None]) -> Credentials:
    """As etcdctl reads them."""
    from kvstore.cli.moving.connection import Credentials

    given = Credentials(**flags)
    if not given.user or given.password:
        return given
    user, has_password, password = given.user.partition(":")
    if not has_password:
        password = click.prompt("Password", hide_input=True, err=True)
    return given._replace(user=user, password=password)
