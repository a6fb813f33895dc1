"""Tell the operator of acknowledged writes that the cluster has lost, and how to get at them."""

import logging
import shlex
from pathlib import Path

from kvstore.storage import lost

log = logging.getLogger("kvstore")


def report_losses(data: Path) -> None:
    """Call it at each start, so that it is said for as long as the files are there."""
    for kept in lost.sets(data):
        loss = lost.loss_in(kept)
        command = ["kvstore", "dev", "--restore", str(kept.resolve()), "--port", "7411"]
        log.error(
            "the cluster has lost %s, which this node had committed, because a data directory was "
            "put back from an older copy. This node's files from then are kept in %s. "
            "Open them with: %s",
            loss.what,
            kept,
            shlex.join([*command, "--new-tokens"] if loss.has_tokens else command),
        )
