"""A complete worker. Usage: python worker.py [ADDRESSES [QUEUE]]"""

import asyncio
import logging
import signal
import sys

import ackgate


async def handle(message: ackgate.Message) -> None:
    order = message.json()
    if order.get("cancelled"):
        raise ackgate.Reject("order was cancelled")
    print("fulfilled", order["id"], flush=True)


async def main(addresses: str = "localhost:50051", queue: str = "orders") -> None:
    async with ackgate.connect(addresses) as client:
        await client.declare_queue(queue)
        consumer = client.consumer(queue, handle, concurrency=16)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, consumer.stop)
        await consumer.run()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(main(*sys.argv[1:]))
