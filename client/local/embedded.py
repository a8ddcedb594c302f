"""The temporary cluster that `Cluster.embedded()` returns, which supports fault injection."""

import atexit
import contextlib
import os
from collections.abc import Mapping
from typing import Any

from minimr.client.api.cluster import Cluster, Notify, open_embedded_clusters

from .chaos import Chaos
from .launcher import start_temporary_cluster


class EmbeddedCluster(Cluster, Chaos):
    """Its daemons are detached from the process group, so a kernel's interrupt spares them."""

    def __init__(
        self,
        worker_count: int,
        master_count: int,
        notify: Notify | None,
        settings: Mapping[str, Any],
    ) -> None:
        self._creator_pid = os.getpid()
        self._exit_stack = contextlib.ExitStack()
        with contextlib.ExitStack() as stack:
            launcher = stack.enter_context(
                start_temporary_cluster(worker_count, settings, master_count)
            )
            Cluster.__init__(self, launcher.config, None, notify)
            stack.callback(super().close)
            Chaos.__init__(self, launcher)
            open_embedded_clusters.append(self)
            stack.callback(open_embedded_clusters.remove, self)
            atexit.register(self.close)
            stack.callback(atexit.unregister, self.close)
            self._exit_stack = stack.pop_all()

    def close(self) -> None:
        """Stop the masters and the workers, and delete their files."""
        self.__exit__(None, None, None)

    def __exit__(self, *exception_info: Any) -> None:
        if os.getpid() == self._creator_pid:  # A forked child inherits the exit handler.
            self._exit_stack.__exit__(*exception_info)


def start_embedded_cluster(
    worker_count: int, master_count: int, notify: Notify | None, settings: Mapping[str, Any]
) -> EmbeddedCluster:
    return EmbeddedCluster(worker_count, master_count, notify, settings)
