"""Find the command in a command line, wherever the flags that all commands share were put."""

import click

_SHARED_SWITCHES = ("--json",)
_SHARED_FLAGS = ("--url", "--token", "--ca", "--timeout")
_LISTS_BY_DEFAULT = ("leases", "locks", "transactions")
# What other tools call our commands. By its spelling alone, `set` would be taken for `get`.
_OTHER_NAMES = {
    "add": "incr increment",
    "backup": "save snapshot",
    "create": "add new",
    "delete": "del remove rm unset",
    "end": "abort delete kill release remove revoke rm",
    "exec": "env run",
    "export": "dump",
    "get": "cat read show",
    "import": "load",
    "leases": "lease",
    "list": "keys ls scan show",
    "locks": "unlock",
    "log": "audit blame changes",
    "put": "set update write",
    "remove": "del delete rm",
    "revert": "rollback undo",
    "revoke": "del delete remove rm",
    "transactions": "transaction txns",
}


def normalized(context: click.Context, words: list[str]) -> list[str]:
    """The same line, with the flags that came before the command's name moved behind it."""
    command, rest = context.command, list(words)
    names: list[str] = []
    flags: list[str] = []
    while isinstance(command, click.Group):
        flags += _take_shared_flags(rest)
        if not rest and command.name in _LISTS_BY_DEFAULT and not context.resilient_parsing:
            rest = ["list"]
        if not rest or (inner := command.get_command(context, rest[0])) is None:
            if rest and not context.resilient_parsing:
                _refuse_other_name(context, command, names, rest[0])
            return names + rest  # click reports what is wrong with it.
        command = inner
        names.append(rest.pop(0))
    return names + flags + rest


def _take_shared_flags(words: list[str]) -> list[str]:
    taken: list[str] = []
    while words and words[0].partition("=")[0] in _SHARED_SWITCHES + _SHARED_FLAGS:
        count = 2 if words[0] in _SHARED_FLAGS else 1
        taken += words[:count]
        del words[:count]
    return taken


def _refuse_other_name(
    context: click.Context, group: click.Group, names: list[str], word: str
) -> None:
    for ours in group.list_commands(context):
        if word in _OTHER_NAMES.get(ours, "").split():
            context.fail(f"No such command {word!r}. Did you mean {' '.join([*names, ours])!r}?")
