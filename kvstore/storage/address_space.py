"""Choose how much address space LMDB's memory map takes.

A map must cover its file, and growing it ends every transaction of the process. So it has headroom:
enough to grow rarely, and little enough to leave most of a limited address space for other uses.
"""

import mmap

from kvstore.api.limits import MIB
from kvstore.storage.errors import StorageError

_HEADROOM_BYTES = 512 * MIB  # On top of twice the file's size.
_HEADROOM_BYTES_MIN = 16 * MIB
_PROT_NONE = 0


def map_bytes_for(used_bytes: int, mapped_bytes: int = 0) -> int:
    """The size for a map that must hold `used_bytes`, and that replaces one of `mapped_bytes`.

    This asks the kernel first, because LMDB cannot be used again once it has failed to grow a map.
    """
    headroom = 2 * used_bytes + _HEADROOM_BYTES
    while headroom >= _HEADROOM_BYTES_MIN:
        if _is_free(used_bytes + 4 * headroom - mapped_bytes):  # Take a quarter of it at most.
            return (used_bytes + headroom) // MIB * MIB
        headroom //= 2
    raise StorageError(
        f"this process has too little address space for a state of {used_bytes // MIB:,} MiB; "
        "raise `ulimit -v`, or systemd's LimitAS"
    )


def _is_free(size_bytes: int) -> bool:
    try:
        mmap.mmap(-1, max(size_bytes, 1), mmap.MAP_PRIVATE, _PROT_NONE).close()
    except (OSError, OverflowError):
        return False
    return True
