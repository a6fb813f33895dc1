"""Give real nodes a slow, hung, failing or full disk, with no help from the product.

    disk = BadDisk(scratch / "node1.json")
    cluster = LocalCluster(environments={1: disk.environment})
    disk.set(sync_s=0.005)

`inject/sitecustomize.py` does the harm, inside the node and its writer processes. It
needs Linux.
"""

import json
import os
from pathlib import Path


class BadDisk:
    def __init__(self, control, **faults):
        self._control = Path(control)
        self.set(**faults)

    @property
    def environment(self):
        path = [str(Path(__file__).with_name("inject")), os.environ.get("PYTHONPATH")]
        return {"PYTHONPATH": os.pathsep.join(filter(None, path)), "BAD_DISK": str(self._control)}

    def set(self, *, sync_s=0, hung=False, failing=None, free_bytes=None, full=False):
        """Replace the faults. They take hold within about 10 ms; `set()` heals the disk.

        Args:
            sync_s: Added to each sync that Python makes. LMDB's own are not slowed, but each of
                its commits waits for one that is.
            hung: Those syncs do not return.
            failing: Syncs fail in the "node", or inside LMDB in its "writer".
            free_bytes: What the file system says is left.
            full: None is left, and writes to the log and to LMDB fail.
        """
        faults = {"sync_s": sync_s, "hung": hung, "failing": failing, "full": full}
        faults["free_bytes"] = 0 if full else free_bytes
        (partial := self._control.with_suffix(".partial")).write_text(json.dumps(faults))
        partial.replace(self._control)
