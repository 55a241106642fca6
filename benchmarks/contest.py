"""Runs contenders in turn, each in a process of its own, so that each has its own peak memory."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

WARM_UP_ROUNDS = 2


def contend(work: Callable[[int], int]) -> None:
    """A contender's side: does each round that it is asked for. `work` returns how much it did."""
    for line in sys.stdin:
        started = time.perf_counter()
        amount = work(int(line))
        rate = amount / (time.perf_counter() - started)
        print(rate, _peak_megabytes(), flush=True)


def _peak_megabytes() -> float:
    """`getrusage` would give the parent's peak where that is higher."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def contest(
    commands: Mapping[str, Sequence[object]], rounds: int, unit: str, pairs: Sequence[tuple[str, str]]
) -> dict[str, float]:
    """Prints each contender's peak memory and each pair's ratio, and prints and returns the median rates."""
    rates: dict[str, list[float]] = {name: [] for name in commands}
    peaks = {}
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
        processes = {
            name: stack.enter_context(subprocess.Popen(list(map(str, command)), env=quiet, **pipes))
            for name, command in commands.items()
        }
        for number in range(WARM_UP_ROUNDS + rounds):
            for name, process in processes.items():
                print(number, file=process.stdin, flush=True)
                if not (answer := process.stdout.readline()):
                    sys.exit(f"{name} failed:\n{process.stderr.read()}")
                rate, peaks[name] = map(float, answer.split())
                if number >= WARM_UP_ROUNDS:
                    rates[name].append(rate)
    for name, found in rates.items():
        print(f"{name:<24}{statistics.median(found):>10,.0f} {unit}, peak {peaks[name]:,.0f} MB")
    for ours, theirs in pairs:
        ratios = [a / b for a, b in zip(rates[ours], rates[theirs], strict=True)]
        print(f"{ours} / {theirs}: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")
    return {name: statistics.median(found) for name, found in rates.items()}
