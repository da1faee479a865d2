import asyncio
import os
import time

import ackgate


async def charge(message: ackgate.Message) -> None:
    order = message.json()["order"]
    message.publish_on_ack("ship", json={"order": order, "paid_at": time.time()})
    message.publish_on_ack("ask-for-review", json={"order": order}, delay=7 * 24 * 3600)


async def main() -> None:
    async with ackgate.connect(os.getenv("ACKGATE_GATEWAY", "localhost:50051")) as client:
        for queue in ("ship", "ask-for-review", "charge"):
            await client.declare_queue(queue)
        await client.consume("charge", charge, concurrency=16)


asyncio.run(main())
