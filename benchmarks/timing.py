"""What all benchmarks share: the `minimr` command, repeated timings and table rows."""

import statistics
import sys
import time
from pathlib import Path

# The benchmarks use the tests' helpers for waiting, accounts and network namespaces.
sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

MINIMR = Path(sys.executable).with_name("minimr")


def measure_median_seconds(action, repeat, prepare=lambda: None):
    """Time `action`. `prepare` runs before each repetition, and is not timed."""
    times = []
    for _ in range(repeat):
        prepare()
        start_time = time.perf_counter()
        action()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def print_row(title, size, times, peers):
    """Print a row of run.py's table. `times` has minimr's seconds on one or two clusters."""
    minimr_cells = " | ".join(f"{seconds:.2f}" for seconds in times) + " |" * (2 - len(times))
    peer_cell = ", ".join(f"{name} {s:.2f} ({s / times[0]:.2f}x)" for name, s in peers.items())
    print(f"| {title} | {size / 1e6:.0f} | {minimr_cells} | {peer_cell} |", flush=True)
