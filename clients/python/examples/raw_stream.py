"""Consumes a queue of JSON orders over a stream, with nothing but stubs generated from proto/.

Usage: python raw_stream.py [ADDRESS [QUEUE]]
"""

import json
import sys
from queue import SimpleQueue

import grpc
from ackgate.v1 import gateway_pb2 as pb
from ackgate.v1.gateway_pb2_grpc import GatewayServiceStub


def work(delivery: pb.Delivery) -> None:
    order = json.loads(delivery.message.body)
    print("done", delivery.message.message_id, order, flush=True)


def main(address: str = "localhost:50051", queue: str = "orders") -> None:
    # The request side stays open: closing it ends the stream and gives back what it holds.
    requests: SimpleQueue[pb.ConsumeRequest] = SimpleQueue()
    requests.put(pb.ConsumeRequest(subscribe=pb.Subscribe(queue=queue, prefetch=100)))
    with grpc.insecure_channel(address) as channel:
        for response in GatewayServiceStub(channel).Consume(iter(requests.get, None)):
            if response.HasField("notice"):
                print("gateway:", response.notice.detail, file=sys.stderr)
            done = []
            for delivery in response.batch.deliveries:
                try:
                    work(delivery)
                    done.append(delivery.lease_id)
                except Exception as error:
                    # It comes again after a delay, and is dead-lettered after the last attempt.
                    nack = pb.NackRequest(lease_ids=[delivery.lease_id], reason=repr(error))
                    requests.put(pb.ConsumeRequest(nack=nack))
            if done:
                requests.put(pb.ConsumeRequest(ack=pb.AckRequest(lease_ids=done)))


if __name__ == "__main__":
    main(*sys.argv[1:])
