"""A real Dask cluster, whose workers are processes on this machine."""

import logging
from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def local_cluster(n_workers, folder):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
        "worker_dashboard_address": None,
        "threads_per_worker": 1,
        "local_directory": str(folder),
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(n_workers=n_workers, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
