"""What a race is, and how it is run."""

import math
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

SIZES = {"64 Ki": 64 << 10, "32 Mi": 32 << 20}
ROUNDS = 7
# The length of one timing of quick calls, and the time after which a slow entrant sits out.
BATCH_SECONDS, ENTRANT_SECONDS = 0.004, 0.25


@dataclass
class Entrant:
    """One way to do the work. Of several with one name, the fastest counts."""

    name: str
    run: Callable[[], Any]
    # None for "move bytes", which has no result.
    is_right: Callable[[Any], object] | None


@dataclass
class Race:
    work: str
    values: int
    # Called only if the race is run, since making the inputs takes time.
    entrants: Callable[[], Iterable[Entrant]]


def at_each_size(work: str, entrants: Callable[[int, bool], Iterable[Entrant]]) -> Iterator[Race]:
    """The races of one piece of work. entrants takes the size, and whether to allocate."""
    for size, count in SIZES.items():
        for mode, allocate in (("out=", False), ("allocating", True)):
            yield Race(f"{work}, {size}, {mode}", count, partial(entrants, count, allocate))


def best_times(race: Race) -> dict[str, float]:
    """The seconds of each entrant's best call. They take turns, so that drift hits all alike."""
    entrants = list(race.entrants())
    for entrant in entrants:
        result = entrant.run()
        if entrant.is_right and not entrant.is_right(result):
            sys.exit(f"{race.work}: {entrant.name} gave a wrong result")
        del result

    best = {entrant.name: math.inf for entrant in entrants}
    spent = [0.0] * len(entrants)
    for _ in range(ROUNDS):
        for index, entrant in enumerate(entrants):
            if spent[index] < ENTRANT_SECONDS:
                start = time.perf_counter()
                best[entrant.name] = min(best[entrant.name], _time(entrant.run))
                spent[index] += time.perf_counter() - start
    return best


def _time(run: Callable[[], Any]) -> float:
    timer = timeit.Timer(run)
    once = timer.timeit(1)
    calls = int(BATCH_SECONDS / once)
    return timer.timeit(calls) / calls if calls > 1 else once
