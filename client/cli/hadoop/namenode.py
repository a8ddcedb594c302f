"""`hdfs namenode -format`, a step of every Hadoop set-up script."""

from minimr.errors import InvalidArgumentError


def run_namenode(arguments: list[str]) -> int:
    if "-format" not in arguments:
        raise InvalidArgumentError(
            "`namenode` accepts only -format. Start the cluster with `minimr up`."
        )
    print("minimr needs no formatting. No files were changed.")
    return 0
