"""Write to a place from the event loop, so that a place that hangs holds up nothing else.

The work runs on threads of its own. The event loop's pool also syncs the log, and the process
waits for that pool when it exits.
"""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import aclosing, suppress
from queue import SimpleQueue
from typing import TypeVar

from kvstore.backup.encryption import Recipient, encrypt
from kvstore.backup.place import Place

T = TypeVar("T")

# While a place takes nothing, the backup waits on the node's disk, so it is given up after this.
_STALL_S_MAX, _STALL_S_MAX_WITHOUT_ROOM = 120, 10


def on_own_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(done)


async def save(
    source: AsyncGenerator[bytes, None],
    place: Place,
    name: Callable[[], str],
    recipients: Sequence[Recipient],
    has_spare_room: Callable[[], bool],
) -> None:
    """Make a file of a stream, unless there is one. `name` is called after the first piece."""
    loop, is_wanted = asyncio.get_running_loop(), asyncio.Event()
    handed_over: SimpleQueue[bytes | Exception | None] = SimpleQueue()

    def pieces() -> Iterator[bytes]:
        while (piece := handed_over.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            loop.call_soon_threadsafe(is_wanted.set)
            yield piece

    async with aclosing(source):
        handed_over.put(await anext(source))
        file = name()
        writing = on_own_thread(lambda: place.create(file, encrypt(pieces(), recipients)))
        writing.add_done_callback(lambda _: is_wanted.set())
        try:
            async for piece in source:
                await _wait_for_place(is_wanted, has_spare_room)
                if writing.done():
                    break
                is_wanted.clear()
                handed_over.put(piece)
            handed_over.put(None)
        except Exception as error:
            handed_over.put(error)
        except asyncio.CancelledError:
            writing.cancel()
            handed_over.put(InterruptedError("the node is stopping"))
            raise
    with suppress(FileExistsError):
        await writing  # Even after an error, so that threads never pile up on a place that hangs.


async def _wait_for_place(is_wanted: asyncio.Event, has_spare_room: Callable[[], bool]) -> None:
    began = time.monotonic()
    while not is_wanted.is_set():
        stall_s_max = _STALL_S_MAX if has_spare_room() else _STALL_S_MAX_WITHOUT_ROOM
        if time.monotonic() - began > stall_s_max:
            raise TimeoutError(f"nothing could be written for {stall_s_max} s")
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await is_wanted.wait()
