"""Python runs this at start-up. It spoils the disk as the file named in BAD_DISK says."""

import contextlib
import errno
import fcntl
import json
import os
import sys
import threading
import time
from pathlib import Path

POLL_S = 0.01
BLOCK_BYTES = 4096
IS_WRITER = "kvstore.storage.writer" in sys.orig_argv
faults = {}


def fail(number):
    raise OSError(number, os.strerror(number))


def spoil_sync(sync):
    def spoiled(fd):
        while faults["hung"]:
            time.sleep(POLL_S)
        if faults["sync_s"]:
            time.sleep(faults["sync_s"])
        if faults["failing"] == "node" and not IS_WRITER:
            fail(errno.EIO)
        sync(fd)

    return spoiled


def spoil_pwrite(pwrite):
    def spoiled(fd, data, offset):
        if faults["full"] and offset + len(data) > max(os.fstat(fd).st_size, BLOCK_BYTES):
            fail(errno.ENOSPC)  # What is already allocated can still be written.
        return pwrite(fd, data, offset)

    return spoiled


def spoil_fallocate(fallocate):
    return lambda *arguments: fail(errno.ENOSPC) if faults["full"] else fallocate(*arguments)


def spoil_statvfs(statvfs):
    def spoiled(path):
        real = statvfs(path)
        if faults["free_bytes"] is None:
            return real
        blocks = faults["free_bytes"] // real.f_frsize
        return os.statvfs_result((*real[:3], blocks, blocks, *real[5:]))

    return spoiled


def lmdb_descriptor():
    """The one that LMDB writes pages to: it alone of those on the file is left open by exec."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            is_state = os.readlink(f"/proc/self/fd/{fd}").endswith("data.mdb")
            if is_state and not fcntl.fcntl(fd, fcntl.F_GETFD) & fcntl.FD_CLOEXEC:
                return fd
    return None


def follow():
    """LMDB calls the kernel from C, so its file is swapped for a device that misbehaves:
    /dev/full takes no write, and /dev/null no sync."""
    fd = real = None
    while True:
        time.sleep(POLL_S)
        with contextlib.suppress(FileNotFoundError):
            read_faults()
        device = "/dev/full" if faults["full"] else faults["failing"] == "writer" and "/dev/null"
        if IS_WRITER and device and real is None and (fd := lmdb_descriptor()):
            real = os.dup(fd)
            with open(device, "wb") as bad:
                os.dup2(bad.fileno(), fd)
        elif real is not None and not device:
            os.dup2(real, fd)
            os.close(real)
            real = None


def read_faults():
    faults.update(json.loads(Path(os.environ["BAD_DISK"]).read_bytes()))


if "BAD_DISK" in os.environ:
    read_faults()
    os.fsync, os.fdatasync = spoil_sync(os.fsync), spoil_sync(os.fdatasync)
    os.pwrite, os.statvfs = spoil_pwrite(os.pwrite), spoil_statvfs(os.statvfs)
    os.posix_fallocate = spoil_fallocate(os.posix_fallocate)
    threading.Thread(target=follow, daemon=True).start()
