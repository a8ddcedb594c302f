"""The Python API, and the command line that is built on it.

Example:
    from minimr.client import Cluster

    with Cluster.embedded(workers=3) as cluster:
        cluster.fs.put("books", "input")
        status = cluster.submit("job.yaml", output="counts").wait()
"""

# The imports are lazy so that `minimr --help` does not load gRPC.
lazy from minimr.client.api.accounts import AccountStatus, AuditEntry
lazy from minimr.client.api.balancing import BalanceStatus
lazy from minimr.client.api.cluster import Cluster
lazy from minimr.client.api.cluster_status import (
    ClusterStatus,
    MasterStatus,
    RefusedWorker,
    ReplicaStatus,
    StoreStatus,
    WorkerStatus,
)
lazy from minimr.client.api.job import Job
lazy from minimr.client.api.stages import StageStatus, StepStatus
lazy from minimr.client.api.status import AttemptStatus, JobStatus, Phase
lazy from minimr.client.api.testing import MockContext
lazy from minimr.errors import JobFailed

__all__ = [
    "AccountStatus",
    "AttemptStatus",
    "AuditEntry",
    "BalanceStatus",
    "Cluster",
    "ClusterStatus",
    "Job",
    "JobFailed",
    "JobStatus",
    "MasterStatus",
    "MockContext",
    "Phase",
    "RefusedWorker",
    "ReplicaStatus",
    "StageStatus",
    "StepStatus",
    "StoreStatus",
    "WorkerStatus",
]
