"""Run the targets under atheris, one process each: `python -m tests.fuzz [TARGET...]`."""

import argparse
import io
import re
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr
from pathlib import Path
from random import Random

try:
    import atheris
except ImportError:
    sys.exit("this needs atheris: pip install -e '.[fuzz]'")

with (
    redirect_stderr(io.StringIO()),  # It names each module.
    atheris.instrument_imports(include=["kvstore", "kvstore_cluster"]),
):
    from tests.fuzz.targets import SPLINTERS, TARGETS


def mutate(data, size_max, seed):
    """Coverage shows nothing of the decoders written in C, so their edges are spliced in."""
    random = Random(seed)
    if random.random() < 0.7:
        return atheris.Mutate(data, size_max)
    at = random.randint(0, len(data))
    return (data[:at] + random.choice(SPLINTERS) + data[at + random.randint(0, 1) :])[:size_max]


def fuzz(target, seconds, directory):
    """libFuzzer ends the process. It leaves an input that fails in `directory`."""
    (corpus := directory / "corpus").mkdir()
    for number, seed in enumerate(target.seeds):
        (corpus / str(number)).write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=10", "-print_final_stats=1"]
    arguments = [sys.argv[0], *flags, f"-artifact_prefix={directory}/", str(corpus)]
    atheris.Setup(arguments, lambda data: target.run(data), custom_mutator=mutate)
    atheris.Fuzz()


def supervise(name, seconds):
    """Returns whether the target held."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "tests.fuzz", name, f"--seconds={seconds}"]
        done = subprocess.run(
            [*command, f"--inside={directory}"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        failures = [path.read_bytes() for path in Path(directory).glob("*-*")]
    output = done.stdout.decode(errors="replace")
    runs = re.search(r"number_of_executed_units: (\d+)", output)
    verdict = "FAILED" if done.returncode else "ok"
    print(f"{name:16}{int(runs[1]) if runs else 0:>12,} inputs  {verdict}", flush=True)
    if done.returncode:
        _, found, rest = output.partition("=== Uncaught Python exception: ===")
        print(rest.partition("\n==")[0] if found else output[-3000:])
        for data in failures:
            print(f"To repeat it: TARGETS[{name!r}].run({data!r})")
    return not done.returncode


parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(TARGETS)}")
parser.add_argument("--seconds", type=int, default=20, help="for each target")
parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
options = parser.parse_args()
if unknown := set(options.targets) - TARGETS.keys():
    parser.error(f"no such target: {', '.join(unknown)}; there are {', '.join(TARGETS)}")
if options.seconds < 1:
    parser.error("--seconds is at least 1")
if options.inside:
    fuzz(TARGETS[options.targets[0]], options.seconds, options.inside)
held = [supervise(name, options.seconds) for name in options.targets or TARGETS]
sys.exit(not all(held))
