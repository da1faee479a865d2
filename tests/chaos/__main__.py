import argparse
import random
import shutil
import sys
import tempfile
from pathlib import Path

from chaos import STAGES
from chaos.run import default_time_limit, run
from harness.process import interrupt_on_termination


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="./dev chaos",
        description="Checks the promises under faults; see docs/deployment.md.",
        epilog="Set ACKGATE_TEST_RABBITMQ=3.13 to run on RabbitMQ 3.13.",
    )
    parser.add_argument(
        "--messages",
        type=count,
        default=100_000,
        metavar="N",
        help="for the unordered queue; 0 leaves that queue out; default: %(default)s",
    )
    parser.add_argument(
        "--ordered-messages",
        type=count,
        default=50_000,
        metavar="N",
        help="for the ordered queue; 0 leaves that queue out; default: %(default)s",
    )
    parser.add_argument(
        "--order-keys",
        type=positive,
        default=500,
        metavar="N",
        help="of the ordered queue; default: %(default)s",
    )
    parser.add_argument(
        "--pipeline-orders",
        type=count,
        default=10_000,
        metavar="N",
        help="for the three-stage pipeline; 0 leaves it out; default: %(default)s",
    )
    parser.add_argument(
        "--cluster",
        action="store_true",
        help="run three RabbitMQ nodes; a fault hits one at a time",
    )
    parser.add_argument("--faults", type=positive, default=32, help="default: %(default)s")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="repeats the order of faults"
    )
    parser.add_argument(
        "--time-limit",
        type=positive,
        metavar="SECONDS",
        help="then the run fails; default: 300, and 20 for each fault, and 5 for 1,000 messages",
    )
    options = parser.parse_args()
    total = options.messages + options.ordered_messages + len(STAGES) * options.pipeline_orders
    if not total:
        parser.error("--messages, --ordered-messages and --pipeline-orders cannot all be 0")
    limit = options.time_limit or default_time_limit(total, options.faults)
    interrupt_on_termination()
    directory = Path(tempfile.mkdtemp(prefix="ackgate-chaos-"))
    print(f"Seed {options.seed}. The run ends within {limit} s.")
    print(f"The logs are in {directory}, and stay there if the run fails.")
    try:
        report = run(
            directory,
            options.messages,
            options.faults,
            options.seed,
            ordered_messages=options.ordered_messages,
            order_keys=options.order_keys,
            pipeline_orders=options.pipeline_orders,
            cluster=options.cluster,
            time_limit=limit,
        )
    except KeyboardInterrupt:
        return 130
    if not report.passed:
        return 1
    shutil.rmtree(directory)
    return 0


sys.exit(main())
