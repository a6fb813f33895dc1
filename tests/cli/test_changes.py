"""`watch`, `history` and `put --ttl`."""

import json
import signal
import subprocess
import sys

from tests.client.harness import PATIENCE_S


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
