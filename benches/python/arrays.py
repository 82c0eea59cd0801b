"""Times the Python package's calls on arrays beside its peers, in one process and on one thread.

Prints one JSON line for each measurement, with the best time of its runs. Entrants that start with
"tensorbits" are ours, and "move bytes" reads the input and writes the output without computing.
Every result is checked before it is timed.

It needs tensorbits and ml_dtypes. NumKong, torch and torchao take part if they are installed, and
ggml if TENSORBITS_GGML is the path of libggml-base.so. A missing peer is named on standard error.
"""

import argparse
import json
from itertools import chain

import tensorbits
from races import blocks, elements, layouts
from races.timing import best_times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("filter", nargs="?", default="", help="run only work with this in its name")
    parser.add_argument("--conversions", action="store_true", help="run every layout conversion")
    arguments = parser.parse_args()
    tensorbits.set_num_threads(1)
    usual = chain(elements.races(), blocks.races(), layouts.races())
    for race in layouts.every_conversion() if arguments.conversions else usual:
        if arguments.filter in race.work:
            for entrant, seconds in best_times(race).items():
                line = {"work": race.work, "entrant": entrant, "seconds": seconds}
                print(json.dumps(line | {"values": race.values}), flush=True)


if __name__ == "__main__":
    main()
