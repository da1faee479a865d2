"""A stage of the demo's pipeline. Usage: worker.py ADDRESSES QUEUE RECORD_FILE [NEXT_QUEUE]"""

import asyncio
import signal
import sys
from typing import BinaryIO

import ackgate


async def work(addresses: str, queue: str, record: BinaryIO, next_queue: str = "") -> None:
    async def handle(message: ackgate.Message) -> None:
        order = message.json()
        if order.get("reject_at") == queue:
            raise ackgate.Reject("order was cancelled")
        if order.get("fail_at") == queue and message.attempt == 1:
            raise TimeoutError("service timed out")
        await asyncio.sleep(order["work_ms"] / 1000)
        if next_queue:
            message.publish_on_ack(next_queue, message.body, message_id=message.message_id)
        record.write(f"{order['id']}\n".encode())

    async with ackgate.connect(addresses) as client:
        consumer = client.consumer(queue, handle, concurrency=4, lease_duration=6)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, consumer.stop)
        await consumer.run()


if __name__ == "__main__":
    addresses, queue, record_file, *rest = sys.argv[1:]
    with open(record_file, "ab", buffering=0) as record:
        asyncio.run(work(addresses, queue, record, *rest))
