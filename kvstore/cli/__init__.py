"""The `kvstore` command. Each subcommand imports what it needs when it runs, to start quickly."""

import click

from kvstore import __version__
from kvstore.cli.servers import dev, serve


@click.group(commands=[serve, dev], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """A replicated, transactional key-value store behind plain HTTP.

    Every flag is also a variable: --peer-listen is KVSTORE_PEER_LISTEN.
    """
