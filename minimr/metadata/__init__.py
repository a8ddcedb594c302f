"""The metadata database, and the follower that keeps a replica of it on a worker or a master."""

# A leader answers for this long after a request that its followers confirmed was sent.
LEASE_SECONDS = 0.6
HEARTBEAT_SECONDS = 0.25
# A follower votes only after this long without a request from a leader, so that no lease is left.
QUIET_SECONDS = 0.8
# A single master waits this long for a follower before it commits without it.
FOLLOWER_TIMEOUT_SECONDS = 1.5

TABLES = (
    "cluster",
    "inodes",
    "extents",
    "leases",
    "workers",
    "requests",
    "jobs",
    "plans",
    "attempts",
    "logs",
    "accounts",
    "revocations",
    "audit",
    "submissions",
    "replication",
    "stages",
)
