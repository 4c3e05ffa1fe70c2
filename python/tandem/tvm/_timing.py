import math
import statistics
import time
from collections.abc import Callable, Sequence

from tandem._error import bad_argument


class BenchmarkResult:
    """In seconds. Each of `results` is the mean of one batch of calls."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.min, self.max, self.std = min(results), max(results), statistics.pstdev(results)

    def __repr__(self) -> str:
        figures = (f"{name} {1e3 * getattr(self, name):.4f} ms" for name in ("mean", "median", "min", "max", "std"))
        return ", ".join(figures)


def measure(call: Callable[[], object], number: int, repeat: int, least_ms: float, pause_ms: float) -> BenchmarkResult:
    """After one call to warm up. A batch that is shorter than `least_ms` is dropped, and the batches grow."""
    if min(number, repeat) < 1:
        raise bad_argument("", f"number is {number} and repeat is {repeat}", "make each at least 1")
    least_seconds = least_ms / 1e3
    call()
    results: list[float] = []
    while len(results) < repeat:
        start = time.perf_counter()
        for _ in range(number):
            call()
        elapsed = time.perf_counter() - start
        if elapsed < least_seconds:
            number = math.ceil(1.2 * number * least_seconds / max(elapsed, 1e-7))
        else:
            results.append(elapsed / number)
            time.sleep(pause_ms / 1e3)
    return BenchmarkResult(results)
