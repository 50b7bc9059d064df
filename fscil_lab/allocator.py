"""Make glibc keep freed memory.

By default it hands every large activation back to the kernel, so that a third of a CPU training
step is page faults. This retunes the whole process: only processes that are ours call it.
"""

import ctypes
import platform

KEPT_BYTES = 2**31 - 1
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h

# The same for a child process, such as a notebook kernel. One arena, because those of other
# threads cannot hold a block above 64 MB and would map it afresh each time.
ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(KEPT_BYTES),
    "MALLOC_ARENA_MAX": "1",
}


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        mallopt(M_ARENA_MAX, 1)
