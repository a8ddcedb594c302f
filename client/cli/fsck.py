"""`minimr fsck`: reports missing, corrupt and under-replicated blocks, as `hdfs fsck` does."""

from collections import Counter
from collections.abc import Iterator

import click

from minimr.stubs.admin_pb2 import FileBlockStatus
from minimr.stubs.store_pb2 import LocatedBlock

from .common import cluster_option, connect_to_cluster


@click.command("fsck")
@click.argument("path", default="/")
@click.option("-files", "--files", is_flag=True, help="List healthy files too.")
@click.option("-blocks", "--blocks", is_flag=True, help="List their blocks too.")
@click.option("-locations", "--locations", is_flag=True, help="List each block's replicas too.")
@click.option("-list-corruptfileblocks", "only_lost", is_flag=True, help="List only lost blocks.")
@cluster_option
def check_store(path: str, files: bool, blocks: bool, locations: bool, only_lost: bool) -> int:
    """Check the store. Exits 1 if any block has no valid replica on a live worker."""
    cluster = connect_to_cluster()
    path = cluster.fs.make_absolute(path)
    file_statuses, status = cluster.fs.get_block_status(path), cluster.status()
    blocks, files = blocks or locations, files or blocks or locations
    totals: Counter[str] = Counter()
    if not only_lost:
        print(f"FSCK started by {cluster.user} for path {path}")
    for file_status in file_statuses:
        totals.update(_count_file_totals(file_status))
        if only_lost:
            lines = [
                f"{block.block.id}\t{file_status.entry.path}"
                for block in file_status.blocks
                if not block.replica_locations
            ]
        else:
            lines = list(_describe_file(file_status, files, blocks, locations))
        for line in lines:
            print(line)
    health = "CORRUPT" if totals["missing"] or totals["corrupt"] else "HEALTHY"
    if not only_lost:
        live_worker_count = sum(worker.state != "dead" for worker in status.workers)
        print(f"\nStatus: {health}\n Number of data-nodes:\t{live_worker_count}")
        print(f" Total dirs:\t{totals['dirs']}")
        print("\nReplicated Blocks:")
        for label, value in _build_summary(totals, cluster.settings.replication).items():
            print(f" {label}:\t{value}")
        if unknown := status.store.unknown:
            print(f" Unknown blocks:\t{unknown} (kept until `minimr admin purge`)")
    if totals["access_denied"]:
        print(f" Directories not checked:\t{totals['access_denied']} (run this as the superuser)")
    print(f"\nThe filesystem under path '{path}' is {health}")
    return int(health == "CORRUPT")


def _count_file_totals(file_status: FileBlockStatus) -> dict[str, int]:
    entry, blocks = file_status.entry, file_status.blocks
    replica_counts = [len(block.replica_locations) for block in blocks]
    return {
        "dirs" if entry.is_directory else "files": 1,
        "access_denied": entry.is_access_denied,
        "size": entry.length,
        "blocks": len(blocks),
        "replicas": sum(replica_counts),
        "over_replicated": sum(count > entry.replication for count in replica_counts),
        "under_replicated": sum(0 < count < entry.replication for count in replica_counts),
        "missing": sum(not (block.replica_locations or block.corrupt) for block in blocks),
        "corrupt": sum(bool(block.corrupt and not block.replica_locations) for block in blocks),
        "missing_replicas": sum(max(0, entry.replication - count) for count in replica_counts),
        "corrupt_replicas": sum(len(block.corrupt) for block in blocks),
    }


def _build_summary(totals: Counter[str], replication: int) -> dict[str, object]:
    blocks = totals["blocks"] or 1

    def format_with_percentage(count: int) -> str:
        return f"{count} ({100 * count / blocks:.1f} %)"

    return {
        "Total size": f"{totals['size']} B",
        "Total files": totals["files"],
        "Total blocks (validated)": (
            f"{totals['blocks']} (avg. block size {totals['size'] // blocks} B)"
        ),
        "Minimally replicated blocks": format_with_percentage(
            totals["blocks"] - totals["missing"] - totals["corrupt"]
        ),
        "Over-replicated blocks": format_with_percentage(totals["over_replicated"]),
        "Under-replicated blocks": format_with_percentage(totals["under_replicated"]),
        "Default replication factor": replication,
        "Average block replication": round(totals["replicas"] / blocks, 2),
        "Missing blocks": totals["missing"],
        "Corrupt blocks": totals["corrupt"],
        "Missing replicas": totals["missing_replicas"],
        "Damaged replicas": totals["corrupt_replicas"],
    }


def _describe_file(
    file_status: FileBlockStatus, files: bool, blocks: bool, locations: bool
) -> Iterator[str]:
    entry = file_status.entry
    errors = list(_describe_block_errors(file_status))
    if entry.is_directory and files:
        yield f"{entry.path} <dir>"
    elif files:
        yield (
            f"{entry.path} {entry.length} bytes, replicated: replication={entry.replication}, "
            f"{len(file_status.blocks)} block(s):  {' '.join(errors) or 'OK'}"
        )
        for index, block in enumerate(file_status.blocks if blocks else ()):
            yield f"{index}. {_describe_block(block, locations)}"
    elif errors:
        yield f"{entry.path}: {' '.join(errors)}"


def _describe_block_errors(file_status: FileBlockStatus) -> Iterator[str]:
    target_replication = file_status.entry.replication
    for label, is_corrupt in (("MISSING", False), ("CORRUPT", True)):
        lost_lengths = [
            block.block.length
            for block in file_status.blocks
            if not block.replica_locations and bool(block.corrupt) == is_corrupt
        ]
        if lost_lengths:
            yield f"{label} {len(lost_lengths)} blocks of total size {sum(lost_lengths)} B."
    if under_replicated := [
        block
        for block in file_status.blocks
        if 0 < len(block.replica_locations) < target_replication
    ]:
        least_replicated = min(under_replicated, key=lambda block: len(block.replica_locations))
        suffix = (
            f" {len(under_replicated) - 1} more blocks are under-replicated."
            if len(under_replicated) > 1
            else ""
        )
        yield (
            f"Under replicated {least_replicated.block.id}. "
            f"Target Replicas is {target_replication} but found "
            f"{len(least_replicated.replica_locations)} live replica(s).{suffix}"
        )


def _describe_block(located_block: LocatedBlock, locations: bool) -> str:
    state = (
        f"Live_repl={len(located_block.replica_locations)}"
        if located_block.replica_locations
        else "MISSING!"
    )
    replicas = [f"{peer.name} at {peer.address}" for peer in located_block.replica_locations]
    replicas += [f"{peer.name} at {peer.address} (damaged)" for peer in located_block.corrupt]
    suffix = f"  [{', '.join(replicas)}]" if locations and replicas else ""
    block = located_block.block
    return f"{block.id} len={block.length} {state}{suffix}"
