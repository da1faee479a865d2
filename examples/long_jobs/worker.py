import asyncio
import os
import signal

import ackgate


async def transcode(message: ackgate.Message) -> None:
    for part in range(int(message.checkpoint or 0), message.json()["parts"]):
        if message.stopping:
            raise ackgate.Requeue  # Another worker goes on from here. It costs no attempt.
        await asyncio.sleep(0.1)  # The work.
        print("encoded part", part, flush=True)
        await message.save_checkpoint(str(part + 1))


async def main() -> None:
    async with ackgate.connect(os.getenv("ACKGATE_GATEWAY", "localhost:50051")) as client:
        await client.declare_queue("videos")
        consumer = client.consumer("videos", transcode, concurrency=1)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, consumer.stop)
        await consumer.run()


asyncio.run(main())
