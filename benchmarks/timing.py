"""Wall-clock timing for the benchmarks."""

import time
from collections.abc import Callable


def measure_seconds(function: Callable[[], object], repeat_count: int = 2) -> float:
    """Call `function` `repeat_count` times, and return the minimum wall time."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)
