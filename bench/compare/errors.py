"""The one way in which a measurement is refused."""

import click


class BenchError(click.ClickException):
    """A store did not do the work it was given, so no figure for it can be trusted."""
