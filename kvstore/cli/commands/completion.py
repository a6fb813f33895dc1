"""`kvstore completion`."""

import click
from click.shell_completion import get_completion_class

# click's own script takes bash's words, which end at each colon of a URL or a key. It also inserts
# a name unquoted, and anyone who may write can choose a key's name.
_BASH = """\
_kvstore_completion() {
    local line=${COMP_LINE:0:COMP_POINT} words kind name
    read -a words <<< "${line}_"
    local last=$((${#words[@]} - 1))
    words[last]=${words[last]%_}
    local kept=
    [[ ${words[last]} == *[:=]* ]] && kept=${words[last]%"${words[last]##*[:=]}"}
    COMPREPLY=()
    while IFS=, read -r kind name; do
        case $kind in
            dir) compopt -o dirnames ;;
            file) compopt -o default ;;
            plain) printf -v name %q "${name#"$kept"}"; COMPREPLY+=("${name/#\\'\\'/}") ;;
        esac
    done < <(env COMP_WORDS="$line" COMP_CWORD=$last _KVSTORE_COMPLETE=bash_complete "$1")
}
complete -F _kvstore_completion kvstore"""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes commands, flags and keys.

    \b
    ~/.bashrc                   eval "$(kvstore completion bash)"
    ~/.zshrc, after compinit    eval "$(kvstore completion zsh)"
    ~/.config/fish/config.fish  kvstore completion fish | source

    To complete a key, it asks the cluster that the line or the variables name. It waits a second at
    most, and offers up to 500 names. Type a prefix that your access token may read first.
    """
    completer = get_completion_class(shell)
    assert completer
    script = completer(context.find_root().command, {}, "kvstore", "_KVSTORE_COMPLETE")
    click.echo(_BASH if shell == "bash" else script.source())
