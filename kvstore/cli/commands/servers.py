"""`kvstore serve` and `kvstore dev`."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from kvstore.api import addresses
from kvstore.api.addresses import Address
from kvstore.cli import options
from kvstore.cli.backups.flags import cluster_option, identity_option
from kvstore.cli.commands.backups import (
    at_option,
    keep_tokens_option,
    missed_revocations_option,
    new_tokens_option,
)
from kvstore.cli.options import option

if TYPE_CHECKING:
    from kvstore.backup.encryption import Identity

_DIRECTORY = click.Path(file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)


def _cluster_id(text: str) -> int:
    if not re.fullmatch(r"[0-9a-fA-F]{16}", text := text.strip()) or not int(text, 16):
        raise ValueError(
            f"{text!r} is not a cluster's id: 16 hex digits, as `kvstore status` shows"
        )
    return int(text, 16)


@click.command()
@option(
    "--settings",
    type=_FILE,
    is_eager=True,
    expose_value=False,
    callback=options.defaults_from_file,
    help="A file of KVSTORE_*=value lines, as `kvstore init` makes. Flags and variables win over "
    "it. A # starts a comment, an unknown name is an error, and paths start from the file's "
    "directory.",
)
@option(
    "--id",
    "node",
    type=click.IntRange(0, addresses.NODE_ID_MAX),
    default=1,
    help="This node's id. The voter with the highest id that is up becomes the primary.",
)
@option("--data", type=_DIRECTORY, default="kvstore-data", help="Where it keeps its data.")
@option(
    "--listen",
    type=options.address,
    default="127.0.0.1:7400",
    help="HOST:PORT for clients. [::] is every interface, on IPv4 and IPv6. 0.0.0.0 is IPv4 "
    "alone, unless the node's own name has only IPv6 addresses.",
)
@option(
    "--peer-listen",
    type=options.address,
    help="HOST:PORT for other nodes.  [default: its entry in --peers, or --listen + 100]",
)
@option(
    "--peers",
    type=options.members,
    help="The nodes that found the cluster, as 1=HOST:PORT,2=HOST:PORT,... After that, it only "
    "says where this node dials them, and a member that is not listed is dialed at the "
    "address that it gives. Names are looked up at each dial.",
)
@option(
    "--cluster",
    type=_cluster_id,
    help="The id of this node's cluster, as `kvstore status` shows it. The node then never "
    "founds a cluster, joins no other, and refuses another's directory. A lone node needs "
    "this before it can grow.",
)
@option(
    "--join",
    type=options.url,
    help="The URL of any node of a cluster to join. Once this node is a member, the flag only "
    "keeps it from founding a cluster.",
)
@option("--token", type=options.token, help="An admin token, for --join. Prefer KVSTORE_TOKEN.")
@option("--read-only", is_flag=True, help="Join as a member that serves clients and never votes.")
@option(
    "--archive",
    type=click.Path(file_okay=False),
    metavar="PLACE",
    help="Keep full backups and the log in this shared directory, or at s3://, gs:// or az://.",
)
@option(
    "--archive-keep",
    type=options.duration,
    default="7d",
    help="How far back the archive can restore.",
)
@option(
    "--encrypt-to",
    type=options.CommaSeparated(),
    multiple=True,
    metavar="RECIPIENT",
    help="Encrypt the archive and --backup-dir to this public key of age or SSH. Repeat the flag "
    "for more keys, or put commas between them.",
)
@option(
    "--backup-dir",
    type=_DIRECTORY,
    help="Take backups into this directory on a schedule, with names such as "
    "kvstore-20300131T140500Z.backup. One that fails is logged, and tried again within a "
    "minute.",
)
@option(
    "--backup-every",
    type=options.duration,
    default="1h",
    help="How often --archive and --backup-dir take a full backup.",
)
@option(
    "--backup-keep", type=click.IntRange(1), default=24, help="How many backups --backup-dir keeps."
)
@option(
    "--advertise-url",
    type=options.url,
    help="The URL that clients are told for this node. By default it follows from --listen.",
)
@option(
    "--allow-host",
    default="",
    help="More names that clients may call this node by, with commas. Without access tokens it "
    "refuses any other name. Web pages from these hosts count as its own, and NAME:PORT "
    "limits that to one port.",
)
@option(
    "--admin-token-hash",
    type=options.token_hash,
    help="The SHA-256 of the first admin token, in hex. It turns access control on.",
)
@option(
    "--tls-cert",
    type=_FILE,
    help="This node's certificate. It turns TLS on, on both ports. The three TLS files are "
    "reloaded when they change.",
)
@option("--tls-key", type=_FILE, help="The key of that certificate.")
@option("--tls-ca", type=_FILE, help="The CA that signs the nodes' certificates.")
@option(
    "--insecure",
    is_flag=True,
    help="Allow listening beyond loopback without TLS or access tokens. Whoever is on the "
    "network may then read and change everything. It turns neither of them off.",
)
@option(
    "--history",
    type=options.duration,
    default="24h",
    help="How long the history is kept. The primary's value applies.",
)
@option(
    "--history-size",
    type=options.size,
    default="1GiB",
    help="The most history that is kept, however recent. The primary's value applies.",
)
@option(
    "--ntp",
    type=options.ntp_servers,
    help="NTP servers for the cluster's clock to follow, as HOST[:PORT],...",
)
@option(
    "--ntp-poll", type=options.duration, default="64s", help="How often each NTP server is asked."
)
@option(
    "--trace",
    type=_FILE,
    help="Append each change of role to this file, with a vector clock.",
)
@option("--log-format", type=click.Choice(["text", "json"]), default="text", help="How it logs.")
@option(
    "--log-slow",
    type=options.duration,
    default="500ms",
    help="Log requests that wait this long. After ten lines at once, the node writes one every 5 "
    "s, and says how many it left out.",
)
@option(
    "--heartbeat",
    type=options.duration,
    default="50ms",
    help="How often nodes send each other a heartbeat.",
)
@option(
    "--election-timeout",
    type=options.duration,
    default="400ms",
    help="How long the primary may be silent before the others elect another. It must be at "
    "least four times --heartbeat. Raise both if a round trip can take over 100 ms.",
)
def serve(
    node: int,
    data: Path,
    listen: Address,
    peer_listen: Address | None,
    peers: dict[int, Address] | None,
    cluster: int | None,
    join: str | None,
    token: str | None,
    read_only: bool,
    archive: str | None,
    archive_keep: float,
    encrypt_to: tuple[str, ...],
    backup_dir: Path | None,
    backup_every: float,
    backup_keep: int,
    advertise_url: str | None,
    allow_host: str,
    admin_token_hash: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_ca: Path | None,
    insecure: bool,
    history: float,
    history_size: int,
    ntp: list[Address] | None,
    ntp_poll: float,
    trace: Path | None,
    log_format: str,
    log_slow: float,
    heartbeat: float,
    election_timeout: float,
) -> None:
    """Run one node, alone or as a member of a cluster.

    On SIGTERM a primary hands its role over, and the node then has 6 s to finish its requests.
    SIGHUP, SIGUSR1 and SIGUSR2 do nothing. If a lone node's port for peers is taken, it warns and
    runs without one.
    """
    from kvstore.server import logs
    from kvstore.server import serve as server
    from kvstore.server.settings import Settings, SettingsError
    from kvstore.storage.settings import StorageSettings
    from kvstore_cluster.timers import Timers

    settings = Settings(
        id=node,
        data=data,
        listen=listen,
        peer_listen=peer_listen,
        peers=peers or {},
        cluster=cluster or 0,
        join=join,
        token=token,
        read_only=read_only,
        archive=archive,
        archive_keep_ms=archive_keep,
        encrypt_to=encrypt_to,
        backup_dir=backup_dir,
        backup_every_ms=backup_every,
        backup_keep=backup_keep,
        advertise_url=advertise_url,
        allowed_hosts=tuple(allow_host.replace(",", " ").split()),
        admin_token_hash=admin_token_hash,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_ca=tls_ca,
        insecure=insecure,
        ntp=tuple(ntp or ()),
        ntp_poll_ms=ntp_poll,
        trace=trace,
        log_slow_ms=log_slow,
        timers=Timers(heartbeat_ms=heartbeat, timeout_ms=election_timeout),
        storage=StorageSettings(history_ms=history, history_bytes_max=history_size),
    )
    log = logs.start(node, as_json=log_format == "json")
    try:
        server.serve(settings)
    except SettingsError as error:
        if log_format == "json":
            log.error("stopping: %s", error)
            raise SystemExit(1) from None
        raise click.ClickException(str(error)) from None


@click.command()
@option("--nodes", type=click.IntRange(1, 9), default=3, help="How many nodes to run.")
@option("--data", type=_DIRECTORY, default="kvstore-dev", help="Where they keep their data.")
@option("--port", type=click.IntRange(1, 65_400), default=7401, help="The first node's port.")
@option(
    "--restore",
    "source",
    metavar="SOURCE",
    help="Open this backup or archive on one node. The copy is temporary unless --data is given.",
)
@at_option
@keep_tokens_option
@new_tokens_option
@missed_revocations_option
@identity_option
@cluster_option
def dev(
    nodes: int,
    data: Path,
    port: int,
    source: str | None,
    at: int | float | None,
    keep_tokens: bool,
    new_tokens: bool,
    allow_missed_revocations: bool,
    identities: "list[Identity]",
    cluster: str | None,
) -> None:
    """Run a local cluster. Kill a node to see a failover; it is restarted after 10 s.

    The nodes listen on 127.0.0.1, on consecutive ports, and each uses its port + 100 for its peers.
    """
    from kvstore.cli.dev_supervisor import open_backup, supervise

    if source:
        if nodes != 1 and _was_given("nodes"):
            raise click.UsageError("--restore runs one node; leave out --nodes")
        from kvstore.cli.backups.restoring import restore

        restore_to = partial(
            restore,
            source,
            node=1,
            at=at,
            keep_tokens=keep_tokens,
            new_tokens=new_tokens,
            allow_missed_revocations=allow_missed_revocations,
            cluster=cluster,
            identities=identities,
        )
        open_backup(restore_to, data if _was_given("data") else None, port)
    elif at is not None or keep_tokens or new_tokens or cluster:
        raise click.UsageError("--at, --cluster, --keep-tokens and --new-tokens are for --restore")
    else:
        supervise(nodes, data, port)


def _was_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT
