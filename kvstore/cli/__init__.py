"""The `kvstore` command. Each subcommand imports what it needs when it runs, to start quickly."""

from collections import UserDict
from importlib import import_module
from typing import Any

import click

from kvstore.api.version import __version__
from kvstore.cli.command_line import normalized

_COMMANDS = {  # The module in `commands`, and the function in it.
    "add": "keys.add",
    "backup": "backups.backup",
    "completion": "completion.completion",
    "delete": "delete.delete",
    "dev": "servers.dev",
    "du": "du.du",
    "exec": "exec_.exec_",
    "export": "export.export",
    "get": "keys.get",
    "history": "changes.history",
    "import": "import_.import_",
    "init": "init.init",
    "leases": "holdings.leases",
    "list": "keys.list_",
    "lock": "lock.lock",
    "locks": "holdings.locks",
    "log": "changes.log",
    "member": "members.member",
    "put": "keys.put",
    "queue": "queue.queue",
    "quota": "quotas.quota",
    "restore": "backups.restore",
    "revert": "revert.revert",
    "serve": "servers.serve",
    "session": "session.session",
    "status": "status.status",
    "token": "tokens.token",
    "top": "top.top",
    "transactions": "holdings.transactions",
    "txn": "keys.txn",
    "verify": "backups.verify",
    "watch": "changes.watch",
}
_UNIX_ONLY = ("dev", "exec", "lock", "restore", "serve", "verify")
_FOR_A_PREFIX = {"get": "list", "history": "log"}


class _LazyCommands(UserDict[str, Any]):
    """Imports a command when click looks it up."""

    def __getitem__(self, name: str) -> Any:
        module, function = self.data[name].split(".")
        return getattr(import_module(f"kvstore.cli.commands.{module}"), function)


class _Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, normalized(ctx, args))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            other = _FOR_A_PREFIX.get(str(ctx.invoked_subcommand))
            if other and error.option_name == "--prefix":
                advice = f"this takes one key; for a prefix, use `kvstore {other} PREFIX`"
                raise click.UsageError(advice, error.ctx) from None
            raise
        except BrokenPipeError:  # click would exit with 1, which means "no such key".
            ctx.exit(141)  # As a shell shows a death by SIGPIPE.


@click.group(
    cls=_Group,
    commands=_LazyCommands(_COMMANDS),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
@click.pass_context
def main(context: click.Context) -> None:
    """A replicated, transactional key-value store behind plain HTTP.

    --url, --token, --ca, --timeout and --json may come before the command or after it.
    Most flags are also variables: --url is KVSTORE_URL. A command refuses to run if a variable
    is set that would widen what it changes, or make data expire.

    A duration is written as 400ms, 30s, 1h30m or 7d, and a bare number is seconds. A prefix is
    plain bytes, with no wildcards. Put `--` before a key or a value that starts with a dash.

    On Windows, the commands that run a node or a program, or that read a backup, exit with 2.

    \b
    Exit codes of the commands that talk to a cluster:
      1  no such key or job   4  unavailable; nothing was changed
      2  invalid request      5  the write may or may not have been applied
      3  condition false      6  refused for another reason
      7  the lock is busy     8  the lock was lost
      9  input or output failed, perhaps after a write was applied
    """
    if (command := context.invoked_subcommand) in _UNIX_ONLY:
        require_unix(f"`kvstore {command}`")


def require_unix(feature: str) -> None:
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise click.UsageError(
            f"{feature} needs Linux or macOS; on Windows, run it in WSL or a container"
        ) from None
