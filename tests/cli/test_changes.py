"""`watch`, `history`, `log` and `put --ttl`."""

import json
import signal
import subprocess
import sys

from click.testing import CliRunner

from kvstore.cli import main
from tests.auth.holders import Guarded, Holder
from tests.client.harness import PATIENCE_S
from tests.wire import eventually


def test_watch_and_history_show_puts_deletes_and_expiry(kv, db):
    first = db.put("story", "a\tb")
    db.delete("story")
    kv("put", "story", "1.50", "--type", "json", "--ttl", "10ms")
    watch = ["watch", "story", "--after", str(first - 1), "--limit", "4"]
    assert kv(*watch).decode().splitlines() == [
        f"{first}\tput\tstory\ta\\tb",
        f"{first + 1}\tdelete\tstory\t",
        f"{first + 2}\tput\tstory\t1.50",
        f"{first + 3}\texpire\tstory\t",
    ]
    last = json.loads(kv(*watch, "--json", "--previous").splitlines()[-1])
    assert (last["event"], last["expired"], last["previous"]["value"]) == ("delete", True, 1.5)
    newest = f"{first + 3}\texpire\t\n{first + 2}\tput\t1.50\n"
    assert kv("history", "story", "--limit", "2").decode() == newest
    assert "no history" in kv("history", "never written", exits=1)


def test_watch_prints_each_change_at_once_and_ends_quietly(node, db):
    db.put("live/a", "1")
    command = [sys.executable, "-m", "kvstore", "watch", "--url", node.url(1), "--initial"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: (signal.signal(signal.SIGINT, signal.SIG_DFL), signal.alarm(PATIENCE_S)),
    ) as watch:
        assert watch.stdout.readline().endswith(b"live/a\t1\n")
        db.put("live/b", "2")
        assert watch.stdout.readline().endswith(b"live/b\t2\n")
        watch.send_signal(signal.SIGINT)
        assert (watch.stdout.read(), watch.wait()) == (b"", 130)


def test_log_lists_the_changes_of_a_time_across_pages_and_ends(kv, db):
    first = db.put("logged/first", "secret")
    db.batch([{"op": "put", "key": f"logged/{number}", "value": 1} for number in range(1001)])
    db.put("elsewhere", 1), db.delete("logged/first")
    rows = [line.split("\t") for line in kv("log logged/ --since 1h30m").decode().splitlines()]
    assert [int(row[4]) for row in rows] == [first + 1003, *range(first + 1001, first - 1, -1)]
    assert rows[0][1:4] == ["-", "delete", "logged/first"]
    assert kv(f"log logged/ --limit 1 --since {rows[0][0]}").decode().split() == rows[0]
    only_first = f"log --prefix logged/ --since {first} --until {first}"
    assert b"secret" not in kv(only_first, "--json")
    assert kv(only_first, "--values").endswith(b"\tlogged/first\t%d\tsecret\n" % first)


def test_history_and_log_name_the_author_and_say_what_was_trimmed():
    with Guarded(1, direct=True, flags=["--history-size", "1MiB"]) as cluster:
        made = cluster.client().create_token("shop", read="shop/", write="shop/")
        shop = ["--url", cluster.url(1), "--token", made["token"]]
        for _ in range(6):
            Holder(cluster.url(1), made["token"]).put("shop/k", "v" * 300_000)
        eventually(lambda: cluster.status(1)["oldest_revision"] > 1)
        for line in "history shop/k --long", "log shop/ --since 1h":
            done = CliRunner().invoke(main, [*shop, *line.split()])
            assert (done.stdout.split("\t")[1], "trimmed" in done.stderr) == ("shop", True)
        assert CliRunner().invoke(main, [*shop, "log"]).exit_code == 6
