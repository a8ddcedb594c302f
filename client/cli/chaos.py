"""`minimr chaos`."""

from typing import Any, get_args

import click

from minimr.client.local.chaos import Chaos
from minimr.client.local.launcher import LocalClusterLauncher
from minimr.util.fault_plan import MAX_SLOWDOWN, Fault, FaultAction

from .common import cluster_option, get_cluster_file

_OPTIONS_BY_ACTION = {
    "slow": click.option(
        "--factor",
        type=click.FloatRange(1, MAX_SLOWDOWN),
        default=10,
        help="The slowdown factor.  [default: 10]",
    ),
    "isolate": click.option("--peers-only", is_flag=True, help="Keep its master connection."),
    "wipe": click.option(
        "--force", is_flag=True, help="Even if the metadata or a block has no other copy."
    ),
}


@click.group("chaos")
def chaos_group() -> None:
    """Inject faults into the cluster that has a master on this machine.

    TARGET is a worker's name, master (or leader), follower, random or all; or, with several
    masters, master-1, master-2 and so on. A follower is a standby or, with one master, a worker
    that holds a metadata replica.
    """


def _add_fault_command(action: str) -> None:
    method = getattr(Chaos, action.replace("-", "_"))

    target_settings: dict[str, Any] = {"default": "all"} if action == "heal" else {}

    @click.argument("target", **target_settings)
    @cluster_option
    def inject_fault(target: str, **options: Any) -> None:
        for name in method(Chaos(LocalClusterLauncher(get_cluster_file())), target, **options):
            print(f"{action} {name}")

    command = (
        _OPTIONS_BY_ACTION[action](inject_fault) if action in _OPTIONS_BY_ACTION else inject_fault
    )
    chaos_group.command(action, help=method.__doc__, short_help=method.__doc__)(command)


for _action in get_args(FaultAction):
    _add_fault_command(_action)


@chaos_group.command("run")
@click.argument("plan", metavar="PLAN.YAML")
@cluster_option
def run_fault_plan(plan: str) -> None:
    """Inject timed or seeded random faults. Ctrl-C reverts all of them."""

    def print_fault(fault: Fault) -> None:
        print(f"{fault.at:7.1f} s  {fault.action} {fault.target}", flush=True)

    def print_skipped_fault(fault: Fault, reason: str) -> None:
        print(f"{fault.at:7.1f} s  skipped {fault.action} {fault.target}: {reason}", flush=True)

    Chaos(LocalClusterLauncher(get_cluster_file())).run_plan(plan, print_fault, print_skipped_fault)
