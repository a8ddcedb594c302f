"""`minimr doctor`."""

import click

from minimr import config
lazy from minimr.client.local.diagnostics import run_diagnostics

from .common import cluster_option, get_cluster_file


@click.command("doctor")
@cluster_option
def diagnose_machine() -> int:
    """Diagnose this machine's setup and connectivity. Exits 1 if any check fails."""
    file, failure_count = get_cluster_file(), 0
    print(f"Using {file}." if file else "There is no cluster.yaml here, so the defaults apply.")
    for result in run_diagnostics(config.load_config(file)):
        print(f"{'ok     ' if result.is_ok else 'PROBLEM'}  {result.text}", flush=True)
        failure_count += not result.is_ok
    return min(failure_count, 1)
