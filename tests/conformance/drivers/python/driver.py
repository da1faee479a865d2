"""The Python library, steered as tests/conformance/README.md describes."""

import asyncio
import json
import logging
import sys
from base64 import b64decode, b64encode
from datetime import datetime
from decimal import Decimal

import ackgate

PLAIN_FIELDS = (
    *("lease_id", "queue", "exchange", "routing_key", "attempt", "redelivered", "last_failure"),
    *("dedup_key", "message_id", "correlation_id", "content_type", "content_encoding", "type"),
    *("reply_to", "app_id", "user_id", "priority", "timestamp", "ttl", "transient", "order_key"),
    "fence",
)

# For each tag: the native type, and the conversions from it and to it. bool comes before int.
TAGS = {
    "string": (str, str, str),
    "bytes": (bytes, lambda v: b64encode(v).decode(), b64decode),
    "bool": (bool, bool, bool),
    "int": (int, str, int),
    "double": (float, float, float),
    "timestamp": (
        datetime,
        lambda v: str(int(v.timestamp())),
        lambda v: datetime.fromtimestamp(int(v)).astimezone(),
    ),
    "decimal": (Decimal, str, Decimal),
    "list": (list, lambda v: [tagged(x) for x in v], lambda v: [native(x) for x in v]),
    "table": (
        dict,
        lambda v: {k: tagged(x) for k, x in v.items()},
        lambda v: {k: native(x) for k, x in v.items()},
    ),
}


def tagged(value):
    for tag, (kind, to_json, _) in TAGS.items():
        if isinstance(value, kind):
            return {tag: to_json(value)}
    return None


def native(value):
    if value is None:
        return None
    [(tag, content)] = value.items()
    return TAGS[tag][2](content)


def outgoing(fields):
    if "json" not in fields:
        fields["body"] = b64decode(fields.get("body", ""))
    return fields | {"headers": native({"table": fields.get("headers", {})})}


def end_handler(action, reason="", delay=None, checkpoint=None):
    checkpoint = checkpoint and b64decode(checkpoint)
    match action:
        case "fail":
            raise RuntimeError(reason)
        case "retry":
            raise ackgate.Retry(reason, delay, checkpoint=checkpoint)
        case "snooze":
            raise ackgate.Snooze(delay, checkpoint=checkpoint)
        case "reject":
            raise ackgate.Reject(reason)
        case "requeue":
            raise ackgate.Requeue(checkpoint=checkpoint)
        case "discard":
            raise ackgate.Discard


def emit(event, **fields):
    print(json.dumps({"event": event, **fields}), flush=True)


class Driver:
    def __init__(self):
        self.messages = {}
        self.results = {}

    def describe(self, message):
        self.messages[message.lease_id] = message
        fields = {name: getattr(message, name) for name in PLAIN_FIELDS}
        fields["body"] = b64encode(message.body).decode()
        if message.checkpoint:
            fields["checkpoint"] = b64encode(message.checkpoint).decode()
        fields["headers"] = tagged(message.headers)["table"]
        if message.content_type == "application/json":
            fields["json"] = message.json()
        return fields

    async def connect(self, addresses, tls=None, **options):
        self.client = ackgate.connect(addresses, tls=tls and ackgate.Tls(**tls), **options)

    async def consume(self, queue, mode="handler", auto=False, **options):
        async def handle(messages):
            emit("started", messages=[self.describe(message) for message in messages])
            if auto:
                return
            lease_id = messages[0].lease_id
            result = self.results[lease_id] = asyncio.Future()
            stopping = False
            while not result.done():
                if messages[0].stopping and not stopping:
                    stopping = True
                    emit("stopping", lease_id=lease_id)
                try:
                    await asyncio.wait([result], timeout=0.05)
                except asyncio.CancelledError:
                    emit("revoked", lease_id=lease_id)
            end_handler(**result.result())

        options["on_settled"] = lambda message, action, outcome: emit(
            "settled",
            lease_id=message.lease_id,
            message_id=message.message_id,
            action=action,
            outcome=outcome,
        )
        if mode == "manual":
            self.consumer = self.client.messages(queue, **options)
            async with self.consumer as messages:
                async for message in messages:
                    emit("started", messages=[self.describe(message)])
            return
        if mode == "batch":
            self.consumer = self.client.batch_consumer(queue, handle, **options)
        else:
            self.consumer = self.client.consumer(queue, lambda m: handle([m]), **options)
        await self.consumer.run()

    async def set_concurrency(self, concurrency):
        self.consumer.concurrency = concurrency

    async def pause(self):
        self.consumer.pause()

    async def resume(self):
        self.consumer.resume()

    async def state(self):
        return vars(self.consumer.state) | {"is_ready": self.consumer.state.is_ready}

    async def stop(self):
        self.consumer.stop()

    async def close(self, lease_id):
        self.messages[lease_id].ack()
        await self.client.close()

    async def finish(self, lease_id, **how):
        self.results.pop(lease_id).set_result(how)

    async def save_checkpoint(self, lease_id, checkpoint):
        await self.messages[lease_id].save_checkpoint(b64decode(checkpoint))

    async def publish_on_ack(self, lease_id, messages):
        for fields in messages:
            self.messages[lease_id].publish_on_ack(**outgoing(fields))

    async def cancel_scheduled(self, routing_key, message_ids, exchange=""):
        client = self.client
        if len(message_ids) == 1:
            return {
                "outcomes": [await client.cancel_scheduled(routing_key, *message_ids, exchange)]
            }
        return {"outcomes": await client.cancel_scheduled_many(routing_key, message_ids, exchange)}

    async def settle(self, lease_id, action, **details):
        return {"outcome": await getattr(self.messages[lease_id], action)(**details)}

    async def lease(self, queue, **options):
        return {"messages": [self.describe(m) for m in await self.client.lease(queue, **options)]}

    async def extend(self, lease_id, lease_duration=None):
        return {"outcome": await self.messages[lease_id].extend(lease_duration)}

    async def publish(self, messages, **options):
        messages = [outgoing(fields) for fields in messages]
        if len(messages) == 1 and "ordered" not in options:
            return {"message_ids": [await self.client.publish(**messages[0], **options)]}
        publications = [ackgate.Publication(**fields) for fields in messages]
        return {"message_ids": await self.client.publish_many(publications, **options)}

    async def declare_queue(self, queue, arguments=None, bindings=()):
        created = await self.client.declare_queue(
            queue,
            arguments=native({"table": arguments or {}}),
            bindings=[ackgate.Binding(**binding) for binding in bindings],
        )
        return {"created": created}

    async def get_queue(self, queue):
        return (await self.client.get_queue(queue))._asdict()

    async def execute(self, op, id, **fields):
        try:
            reply = await getattr(self, op)(**fields) or {}
        except ackgate.Error as error:
            reply = {"error": {"code": error.code.name, "text": str(error)}}
        except ackgate.PublishError as error:
            outcomes = [result.outcome for result in error.results]
            reply = {"error": {"code": "PUBLISH", "text": str(error), "outcomes": outcomes}}
        except Exception as error:
            logging.exception("%s failed", op)
            reply = {"error": {"code": "OTHER", "text": repr(error)}}
        emit("reply", id=id, **reply)


async def main():
    logging.basicConfig(level=logging.INFO)
    driver = Driver()
    commands = []
    while line := await asyncio.to_thread(sys.stdin.readline):
        commands.append(asyncio.create_task(driver.execute(**json.loads(line))))


if __name__ == "__main__":
    # Not asyncio.run, which would wait for handlers that outlive their cancellation.
    asyncio.new_event_loop().run_until_complete(main())
