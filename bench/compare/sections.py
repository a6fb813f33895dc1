"""The order of the groups on the page of benchmarks, and how each is measured."""

from typing import NamedTuple


class Section(NamedTuple):
    title: str
    groups: tuple[str, ...]
    method: str = ""


INTRODUCTION = """\
These are all the rows of the comparison with etcd. [Performance](performance.md) has the method
and the conclusions, and [the last section](#running-it) says how to take your own figures.

A cell with two figures has kvstore's first. A ratio without a spread is from one round. "No slower"
compares the median and the p99. CPU is that of all the nodes, and includes work that is put off
until after the load. Memory and disk are the mean node's, just after the row. Memory is private:
mapped files are left out, for both stores."""

SECTIONS = (
    Section(
        "Keys",
        ("basics", "operations"),
        "Latency on one connection is the mean of the medians through each node. In the open loop, "
        "a request is timed from when it was due. Idle nodes spend their CPU on heartbeats. On a "
        "slow disk both stores wait for one sync, so their medians tie.",
    ),
    Section(
        "Against gRPC",
        ("grpc",),
        "etcd is driven by its own `benchmark`, on one connection to each node. That reads one key "
        "and writes a thousand, which can only help etcd. But it is a full gRPC client, and takes "
        "more of the shared cores than `wrk` does. The CPU column leaves both out. It has no "
        "conditional put, so that is not compared here.",
    ),
    Section(
        "etcd's API over gRPC",
        ("etcd-api", "etcd-api-tls"),
        "Both stores get the same calls from etcd's Go client, 256 at a time on one connection to "
        "each node. Each call has a deadline, and picks its key at random. An update compares a "
        "key's revision, puts 2 KB, and would otherwise get the key.",
    ),
    Section("etcd's API as JSON", ("gateway",), "Both stores get the same requests."),
    Section(
        "Clients",
        ("clients", "commands"),
        "`AsyncClient` runs a task's turn for each call, so the client bounds its rate of puts.",
    ),
    Section(
        "Transactions",
        ("transfers", "modes"),
        "32 threads make the transfers, and every balance is audited. They share one Python "
        "process and the nodes' cores. A chosen mode reads `for_update`. etcd reads both accounts "
        "in one serializable transaction and swaps them in another, which reads again if it fails. "
        "Its client is a bare socket, which is leaner than our `Client`.",
    ),
    Section(
        "Watches, leases and locks",
        ("watches", "leases"),
        "The watchers get bursts of 64 puts, and every event is counted. That ratio owes much to "
        "etcd's JSON gateway, which encodes each event for each watcher. Over gRPC it would be "
        "smaller. Idle watchers cost one binary search for each changed key, and a progress line "
        "each every 5 s.",
    ),
    Section(
        "Queues",
        ("queues", "long-queues"),
        "etcd has no queues, so these are compared with our own `add` and put.",
    ),
    Section(
        "Sessions",
        ("sessions",),
        "All three nodes sync each node's batch of session writes, whereas one log entry carries "
        "every node's puts. So syncing is their largest cost.",
    ),
    Section(
        "Faults and overload",
        ("faults", "overload"),
        "A gap is the longest time between two successes when a put starts every 5 ms. In an "
        "overload, all the connections go to the primary, and the rate is compared with that at "
        "256 connections.",
    ),
    Section(
        "Sizes",
        ("values", "scale", "level"),
        "`level` is ten minutes of overwrites, with `--history-size 16MiB`. With more keys, memory "
        "grows mostly in the process that writes LMDB, which keeps a copy of each page that a "
        "flush changes. A flush is bounded, at 100,000 rows or 64 MiB, and so is that memory.",
    ),
    Section(
        "The largest requests",
        ("large",),
        "These run on a lone node, whose memory includes the process that writes LMDB. The longest "
        "wait is that of a get beside 16 MiB of JSON, an `equals` on 4 MiB, 10,000 puts, a reply "
        "of 30 MB, and the end of a large lease.",
    ),
    Section("Costs that must stay flat", ("growth", "space")),
    Section(
        "Clusters, networks and disks",
        ("clusters",),
        "A proxy holds each byte between nodes for 2 ms each way, and `strace` adds the 5 ms to "
        "each sync.",
    ),
    Section(
        "Backups",
        ("backups",),
        "The values are JSON documents of about 256 bytes. Times are of whole commands, beside "
        "`etcdctl`'s.",
    ),
    Section(
        "TLS, access tokens and metrics",
        ("tls",),
        "Both stores use TLS for clients and mutual TLS between nodes. kvstore also checks an "
        "access token.",
    ),
    Section(
        "Authors' names",
        ("authors",),
        "No flag turns these off. So their cost is the CPU time that they add to applying a put on "
        "three nodes, taken in one process, as a share of all that a put takes with TLS. That "
        "leaves out the disk, and the few statements that also run for a put with no name.",
    ),
    Section("Sharing a cluster", ("sharing",)),
    Section(
        "CPU for one operation",
        ("cpu",),
        "These compare kvstore with its own commit 6dc0a3a, on the same Python. The time is summed "
        "over three nodes, at 256 connections. That of `kvstore get` is the whole command's. "
        "Unlike that commit, each node keeps sizes for counting, a budget for each command, and "
        "the marks that expose a disk that has gone back.",
    ),
)

RUNNING = """\
## Running it

```sh
make figures                      # Twelve minutes. Rewrites this page, the chart and the README.
make figures ROWS="tls gateway"   # Measures these too, and keeps the rest.
make bench                        # Every row but `level`, in three rounds: about 45 minutes.
make bench ROWS="put-64 watches"  # Some rows or groups. ROWS=--help lists them, and the flags.
```

`make figures` takes the most important rows first. They get `--rounds`, and the others get
`--other-rounds`. Each row is saved in `bench/results.json` as it ends, and one that fails does not
stop the run. Leave the machine idle: beside one busy process, a sync can wait a scheduler tick of
4 ms. It needs these programs:

- A Python built with optimisations. A distribution's own is, so `/usr/bin/python3` is used if it
  exists. pyenv's is not, by default. To choose one, delete `.venv/bench` and set `BENCH_PYTHON`.
- `etcd` and `etcdctl`, from the newest 3.5 of
  [etcd's releases](https://github.com/etcd-io/etcd/releases). The newest `etcd` on `PATH` is used.
  A distribution's is often older and slower.
- etcd's `benchmark`. In a clone of etcd at the same tag, run
  `go build -o DIRECTORY ./tools/benchmark`.
- `grpc-load`. In the same clone, run `go build -o DIRECTORY/grpc-load` with the full path of
  `bench/compare/drivers/grpc_load.go`.
- `wrk`, `strace` and `git`. The `cpu` rows also need this repository's history."""
