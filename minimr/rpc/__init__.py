"""The gRPC layer: credentials, transport, error encoding, retries and the master client."""

import os

# gRPC reads these variables at import time, so they are set before any `import grpc`.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # minimr reports RPC failures itself.
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")  # Supports hosts files, mDNS and NetBIOS.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # No child process inherits a channel.

PROTOCOL = 4  # Incremented for each incompatible change to the wire protocol.

# The TLS server names, regardless of address. They differ, so a worker cannot pose as the master.
MASTER_SERVER_NAME = "minimr"
WORKER_SERVER_NAME = "minimr-worker"

# The details of UNAVAILABLE from a master that is running but does not serve clients.
STANDBY_REASON = "this master is not the leader"
RECOVERING_REASON = "this master is recovering its metadata from the workers"
