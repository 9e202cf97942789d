"""glibc's allocator, tuned for tensors. Only deciderflow's own processes do this."""

import ctypes
import platform


def keep_heap() -> None:
    """glibc hands each large tensor back to the kernel, and the next step pays for every page again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 32 * 2**20)


def release_free_pages() -> None:
    """Hand back the heap's holes, which `keep_heap` keeps and which pile up as the passes' shapes vary."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
