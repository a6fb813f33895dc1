"""commands.md: each command of `kvstore`, with its flags and their variables."""

import re
from collections.abc import Iterator

import click

from docgen.markdown import code_block, inline, link, prose, table
from kvstore.cli import connecting, main, output, variables


def blocks() -> Iterator[str]:
    commands = dict(_commands_under(main, ""))
    yield "# Commands"
    yield prose(main.help)
    yield table(
        ["command", "what it does"],
        (
            [link(f"`{name}`", f"kvstore {name}"), _summary(command)]
            for name, command in commands.items()
            if " " not in name
        ),
    )
    yield "## Shared flags"
    yield "Every command that talks to a cluster takes these."
    yield _flags("get", [it for it in _options(commands["get"]) if _is_shared(it)])
    yield "## Variables"
    yield prose(variables.__doc__)
    yield "## Output"
    yield prose(output.__doc__)
    yield "## Exit codes"
    yield table(["code", "meaning"], ([k, inline(v)] for k, v in connecting.EXIT_MEANINGS.items()))
    for name, command in commands.items():
        yield f"{'###' if ' ' in name else '##'} kvstore {name}"
        if not isinstance(command, click.Group):
            yield code_block(" ".join(["kvstore", name, *_usage(command)]))
        yield prose(command.help)
        yield _flags(name, [it for it in _options(command) if not _is_shared(it)])
        yield prose(command.epilog)


def _commands_under(group: click.Group, prefix: str) -> Iterator[tuple[str, click.Command]]:
    for name in group.commands:
        yield prefix + name, (command := group.commands[name])
        if isinstance(command, click.Group):
            yield from _commands_under(command, f"{prefix}{name} ")


def _summary(command: click.Command) -> str:
    return inline(re.split(r"[.:](?:\s|$)", command.help or "")[0] + ".")


def _usage(command: click.Command) -> Iterator[str]:
    if _options(command):
        yield "[FLAGS]"
    for argument in command.params:
        if isinstance(argument, click.Argument):
            name = str(argument.name).upper()
            shown = name if argument.required else f"[{name}]"
            yield argument.metavar or shown + "..." * (argument.nargs == -1)


def _options(command: click.Command) -> list[click.Option]:
    return [it for it in command.params if isinstance(it, click.Option) and not it.hidden]


def _is_shared(option: click.Option) -> bool:
    return option.opts[0] in variables.CONNECTION


def _flags(command: str, options: list[click.Option]) -> str:
    rows = ([f"`{_spelling(it)}`", _meaning(it), _variable(command, it)] for it in options)
    return table(["flag", "meaning", "variable"], rows)


def _spelling(option: click.Option) -> str:
    flag = option.opts[0]
    if option.is_flag:
        return flag
    if isinstance(option.type, click.Choice):
        return f"{flag} {'|'.join(option.type.choices)}"
    return f"{flag} {option.metavar or option.type.name.split()[0].upper()}"


def _meaning(option: click.Option) -> str:
    meaning = inline(re.sub(r"\[default: (.*)\]", r"The default is \1.", option.help or ""))
    if type(option.default) in (str, int, float) and option.default != "":
        meaning += f" The default is `{option.default}`."
    return meaning + " It is required." * option.required


def _variable(command: str, option: click.Option) -> str:
    is_read = option.envvar and variables.is_allowed(command, option.opts[0])
    return f"`{option.envvar}`" if is_read else ""
