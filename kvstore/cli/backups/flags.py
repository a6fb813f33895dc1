"""The flags that say how to read a backup or an archive, and how to encrypt one."""

from typing import TYPE_CHECKING

import click

from kvstore.cli.options import CommaSeparated, option

if TYPE_CHECKING:
    from kvstore.backup.encryption import Identity, Recipient

_IDENTITY_BYTES_MAX = 1 << 20


def _recipients(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> "list[Recipient]":
    if not texts:
        return []
    from kvstore.backup.encryption import parse_recipient

    try:
        return list(map(parse_recipient, texts))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _identities(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> "list[Identity]":
    return [identity for path in paths for identity in _read_identity_file(path)]


def _read_identity_file(path: str) -> "list[Identity]":
    from kvstore.backup.encryption import parse_identities

    def ask_passphrase() -> str:
        return str(click.prompt(f"Passphrase of {path}", hide_input=True, err=True))

    if "AGE-SECRET-KEY-" in path.upper():
        raise click.BadParameter("give the name of a file that holds the key, and not the key")
    try:
        with open(path, "rb") as file:
            return parse_identities(file.read(_IDENTITY_BYTES_MAX), ask_passphrase)
    except OSError as error:
        raise click.BadParameter(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise click.BadParameter(f"{path}: {error}") from None


encrypt_to_option = option(
    "--encrypt-to",
    "recipients",
    type=CommaSeparated(),
    multiple=True,
    callback=_recipients,
    metavar="RECIPIENT",
    help="Encrypt with age, to this public key. It may be repeated.",
)
identity_option = option(
    "--identity",
    "identities",
    type=click.Path(readable=False),
    multiple=True,
    callback=_identities,
    metavar="FILE",
    help="A private key of age, to decrypt with. It may be repeated.",
)
# It has no variable, because KVSTORE_CLUSTER is the cluster that a node belongs to.
cluster_option = click.option(
    "--cluster", metavar="ID", help="The cluster whose archive to use, if there are several."
)
