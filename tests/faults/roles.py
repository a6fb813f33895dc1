"""Check the nodes' traces: at no consistent cut are two nodes primary in one epoch."""

from kvstore_cluster.predicates import Event, possibly, states_at


def check_roles(lines_by_node, log):
    traces = {
        node: [Event(line.vector, line) for line in lines] for node, lines in lines_by_node.items()
    }
    for lines in lines_by_node.values():
        log.role_changes += len(lines)
        for line in lines:
            log.note(f"    {_describe(line)}", line.monotonic_s)

    def two_primaries_in_one_epoch(states):
        log.cuts += 1
        epochs = [line.epoch for line in states.values() if line.role == "primary"]
        return len(set(epochs)) < len(epochs)

    if cut := possibly(traces, two_primaries_in_one_epoch):
        states = "; ".join(map(_describe, states_at(traces, cut).values()))
        log.fail(f"two primaries in one epoch are possible, at the cut {cut}: {states}")


def _describe(line):
    of = f" of node {line.primary}" if line.role == "replica" else ""
    return f"node {line.node} is {line.role}{of} in epoch {line.epoch}"
