import asyncio
import os

import ackgate


async def apply(message: ackgate.Message) -> None:
    event = message.json()
    print(message.order_key, event["change"], flush=True)


async def main() -> None:
    async with ackgate.connect(os.getenv("ACKGATE_GATEWAY", "localhost:50051")) as client:
        await client.declare_queue("account-events")
        await client.consume("account-events", apply, concurrency=16)


asyncio.run(main())
