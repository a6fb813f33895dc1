"""Make the network or the disk slower, by the same means for both stores."""

import asyncio
import contextlib

from kvstore.testing.links import Links

_ANY = (0, 0)


class DelayedLinks(Links):
    """Proxies that hold every byte for a fixed time, whatever the protocol."""

    def __init__(self, delay_ms: int) -> None:
        super().__init__()
        self.delay_only({_ANY: delay_ms / 1000})

    async def _relay(
        self, node: int, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(
                self._pump(_ANY, reader, far_writer), self._pump(_ANY, far_reader, writer)
            )


def slow_syncs(sync_ms: int) -> list[str]:
    """A command to run a node under. etcd makes its own system calls, so no library would do.

    The filter stops a node at no other call, and `-D` leaves it the process that was started.
    """
    if not sync_ms:
        return []
    calls = "fsync,fdatasync"
    delay = f"--inject={calls}:delay_exit={1000 * sync_ms}"
    return ["strace", "-D", "-f", "--seccomp-bpf", "-o", "/dev/null", f"--trace={calls}", delay]
