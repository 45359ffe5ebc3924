"""Strike real runs with faults, and check takeback's promises against the outside world."""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(prog="python tests/chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=1000, metavar="N", help="how many (1000)")
    parser.add_argument("--seed", type=int, default=int.from_bytes(os.urandom(3)), metavar="S", help="(a random one)")
    parser.add_argument("--rate", type=float, default=1, metavar="R", help="faults a second, at most (1)")
    parser.add_argument("--plugin", action="store_true", help="only workflows with the plugin, and their faults")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    if not options.rate > 0:
        parser.error("--rate must be more than 0")

    import takeback
    from chaos.storm import Storm

    sys.stdout.reconfigure(line_buffering=True)
    folder, started = Path(tempfile.mkdtemp(prefix="chaos-")).resolve(), time.monotonic()
    print(f"Seed {options.seed}: {options.faults} faults at {Path(takeback.__file__).parent}, in {folder}")
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    storm = Storm(folder, options.seed, options.faults, options.rate, options.plugin)
    try:
        asyncio.run(storm.rage())
    except KeyboardInterrupt:
        print(*storm.report(), f"Interrupted. What it has left is in {folder}.", sep="\n")
        return 130
    print(*storm.report(), f"It took {time.monotonic() - started:.0f} s.", sep="\n")
    if not storm.broken:
        shutil.rmtree(folder)
        print("No promise was broken.")
        return 0
    print("The plan so far ends with:", *(folder / "plan").read_text().splitlines()[-40:], sep="\n")
    print(*(f"BROKEN {each.splitlines()[0]}" for each in storm.broken), sep="\n")
    print(f"Seed {options.seed}. The whole plan and the evidence are kept in {folder}.")
    return 1


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    sys.exit(main())
