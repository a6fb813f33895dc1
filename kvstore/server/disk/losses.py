"""Tell the operator of acknowledged writes that the cluster has lost, and how to get at them."""

import logging
import shlex
from pathlib import Path

from kvstore.storage import lost

log = logging.getLogger("kvstore")


def report_losses(data: Path) -> None:
    """Call it at each start, so that the error is repeated for as long as the files exist."""
    for kept in lost.sets(data):
        loss = lost.loss_in(kept)
        command = ["kvstore", "dev", "--restore", str(kept.resolve()), "--port", "7411"]
        log.error(
            "the cluster has lost %s, because a data directory was put back from an older copy. "
            "This node had them, and its files from then are kept in %s. "
            "Open them with: %s",
            loss.what,
            kept,
            shlex.join([*command, "--new-tokens"] if loss.has_tokens else command),
        )
