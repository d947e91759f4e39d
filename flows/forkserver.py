"""The process that local workers are forked from, so that they share one set of imports."""

import os
from multiprocessing import forkserver

WORKER_ENVIRONMENT = {
    # Dask supplies the parallelism.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Readers free and allocate megabytes at a time. With Dask's eager trimming, traces take twice as long.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_TOP_PAD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # so that Arrow and Python reuse each other's pages
}


def preload_workers() -> None:
    """Starts that process, which does the workers' imports while the caller does its own."""
    added = {name: value for name, value in WORKER_ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        forkserver.set_forkserver_preload([f"{__package__}.worker_imports"])
        forkserver.ensure_running()
    finally:
        for name in added:
            del os.environ[name]
