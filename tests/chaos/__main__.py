import argparse
import random
import shutil
import sys
import tempfile
from pathlib import Path

from chaos.run import run
from harness.process import interrupt_on_termination


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="./dev chaos", description="Checks the promises under faults; see docs/deployment.md."
    )
    parser.add_argument("--messages", type=positive, default=100_000, help="default: %(default)s")
    parser.add_argument("--faults", type=positive, default=32, help="default: %(default)s")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="repeats the order of faults"
    )
    options = parser.parse_args()
    interrupt_on_termination()
    directory = Path(tempfile.mkdtemp(prefix="ackgate-chaos-"))
    print(f"Seed {options.seed}. The logs are in {directory}, and stay there if the run fails.")
    try:
        verdict = run(directory, options.messages, options.faults, options.seed)
    except KeyboardInterrupt:
        return 130
    if not verdict.passed:
        return 1
    shutil.rmtree(directory)
    return 0


sys.exit(main())
