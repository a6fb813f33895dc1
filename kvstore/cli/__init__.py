"""The `kvstore` command. Each subcommand imports what it needs when it runs, to start quickly."""

import click

from kvstore.api.version import __version__
from kvstore.cli.commands.backups import backup, restore, verify
from kvstore.cli.commands.changes import history, watch
from kvstore.cli.commands.export import export
from kvstore.cli.commands.import_ import import_
from kvstore.cli.commands.init import init
from kvstore.cli.commands.keys import add, delete, get, list_, put, txn
from kvstore.cli.commands.lock import lock
from kvstore.cli.commands.members import member
from kvstore.cli.commands.revert import revert
from kvstore.cli.commands.servers import dev, serve
from kvstore.cli.commands.session import session
from kvstore.cli.commands.status import status
from kvstore.cli.commands.tokens import token

_ON_DATA = [get, put, delete, list_, add, txn, watch, history, revert, lock, session]


@click.group(
    commands=[
        init,
        serve,
        dev,
        status,
        member,
        token,
        backup,
        verify,
        restore,
        *_ON_DATA,
        export,
        import_,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """A replicated, transactional key-value store behind plain HTTP.

    Most flags are also variables: --url is KVSTORE_URL. A command refuses to run if a variable
    is set that would widen what it changes, or make data expire.

    \b
    Exit codes of the commands that talk to a cluster:
      1  no such key          4  unavailable; nothing was changed
      2  invalid request      5  the write may or may not have been applied
      3  condition false      6  refused for another reason
      7  the lock is busy     8  the lock was lost
    """
