"""The job model that the client, the master and the engine share. No module here imports Arrow."""

SHUFFLE_PROGRESS_FRACTION = (
    1 / 3
)  # The shuffle's fraction of a reduce task's progress, as in Hadoop.

# Makes set iteration order and the default file encoding identical on every worker.
TASK_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
