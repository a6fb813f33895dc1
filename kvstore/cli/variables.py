"""Many flags may be given as variables: `--url` is `KVSTORE_URL`. A flag wins over its variable.

A variable outlives the command that it was set for, so none may widen what a command changes, or
make data expire. If such a variable is set, as `KVSTORE_PREFIX` for `delete` or `KVSTORE_TTL` for
`put`, the command names it and exits with 2.
"""

from typing import Any

import click

CONNECTION = {"--url", "--token", "--ca", "--timeout", "--json"}
_GUARDS = {"--dry-run", "--if-revision", "--lock", "--fence", "--session-token-file"}
_READS = {"--start", "--end", "--limit", "--revision", "--consistency"}

_BY_COMMAND = {  # A flag's variable is refused unless it is listed, so a new flag is safe.
    "get": _READS,
    "list": _READS | {"--reverse", "--keys-only", "--count", "--delimiter"},
    "du": {"--delimiter", "--limit"},
    "top": {"--limit"},
    "watch": _READS | {"--prefix", "--after", "--initial", "--previous", "--long"},
    "history": _READS | {"--long"},
    "log": _READS | {"--since", "--until", "--values"},
    "exec": {"--prefix", "--restart", "--grace"},
    "export": {"--prefix"},
    "put": {"--type"},
    "import": {"--format"},
    "lock": {"--ttl", "--wait", "--holder"},  # No data ends with a lock's lease.
    "queue enqueue": {"--type"},
    "queue take": {"--wait", "--visibility"},
    "queue extend": {"--visibility"},
    "session get": {"--versions"},
    "session put": {"--type"},
    "init": {"--valid-for"},
    "restore": {"--data", "--id", "--identity"},  # It never overwrites data.
    "backup": {"--encrypt-to"},
    "verify": {"--identity"},
    "revert": {"--identity"},
    "dev": {"--nodes", "--data", "--port", "--identity"},
}
_CONFIGURED_BY_VARIABLES = "serve"  # Its flags are a node's settings.


def is_allowed(command: str, flag: str) -> bool:
    allowed = CONNECTION | _GUARDS | _BY_COMMAND.get(command, set())
    return flag in allowed or command == _CONFIGURED_BY_VARIABLES


class Flag(click.Option):
    def value_from_envvar(self, ctx: click.Context) -> Any:
        """click asks only if the flag is not on the command line, where it always wins."""
        value, command, flag = super().value_from_envvar(ctx), _command_of(ctx), self.opts[0]
        if value is None or is_allowed(command, flag):
            return value
        if ctx.resilient_parsing or (self.is_flag and not self.type.convert(value, self, ctx)):
            return None  # A shell is completing a word, or the variable only says "off".
        raise click.UsageError(
            f"{self.envvar} is set, but `kvstore {command}` takes {flag} only as a flag, because a "
            f"forgotten variable could cost data; unset {self.envvar}",
            ctx,
        )


def _command_of(context: click.Context) -> str:
    """Such as `session put`."""
    group = context.parent
    name = str(context.command.name)
    return f"{group.command.name} {name}" if group and group.parent else name
