"""Time and peak memory of a block of code, printed as a table row."""

import threading
import time
from contextlib import contextmanager

import psutil

SIZES = ("small", "paper", "tenfold")
GROUPS = {}


def group(*sizes):
    """Register a function of the size, to be run in a process of its own."""

    def register(function):
        GROUPS[function.__name__] = function, sizes or SIZES
        return function

    return register


class Row:
    seconds = 0.0

    def against(self, other):
        return f"{other.seconds / self.seconds:.3g}x"


@contextmanager
def timed(label, repeats=1):
    """Print the time for each of ``repeats``, and the process's peak memory meanwhile."""
    row, done, process = Row(), threading.Event(), psutil.Process()
    peak = [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            peak[0] = max(peak[0], process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        yield row
    finally:
        row.seconds = (time.perf_counter() - start) / repeats
        done.set()
        watcher.join()
    print(f"  {label:52} {row.seconds:10.4g} s {peak[0] / 1e9:6.2f} GB", flush=True)


def note(text):
    print(f"      {text}", flush=True)
