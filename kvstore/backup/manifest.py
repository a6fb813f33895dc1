"""What a backup says about itself."""

from datetime import UTC, datetime

from msgspec import Struct


class NodeState(Struct):
    """One node's part of the cut."""

    id: int
    index: int
    digest: int
    vector: dict[int, int]
    in_flight: int  # Session messages that were on their way to it.


class Manifest(Struct):
    release: str
    cluster: str
    taken_by: int
    taken_ms: int  # On the cluster's clock. Later writes may be missing.
    revision: int
    oldest_revision: int  # `--at` reaches from here to `revision`,
    oldest_ms: int  # and from this time on.
    nodes: list[NodeState]
    left_out: list[int]  # Members that were down. Session writes that only they had are missing.


def time_text(ms: int) -> str:
    """As `--at` takes it."""
    when = datetime.fromtimestamp(ms / 1000, UTC)
    return when.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def left_out_text(manifest: Manifest) -> str:
    nodes = ", ".join(f"node {node}" for node in manifest.left_out)
    return f"{nodes}: not reached, so session writes that no other node had are missing"
