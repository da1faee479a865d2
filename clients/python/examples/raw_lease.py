"""Leases and acks JSON orders by unary calls, with nothing but stubs generated from proto/.

Usage: python raw_lease.py [ADDRESS [QUEUE]]. It ends when the queue has been empty for 2 s.
"""

import json
import sys
from datetime import timedelta

import grpc
from ackgate.v1 import gateway_pb2 as pb
from ackgate.v1.gateway_pb2_grpc import GatewayServiceStub


def work(delivery: pb.Delivery) -> None:
    order = json.loads(delivery.message.body)
    print("done", delivery.message.message_id, order, flush=True)


def main(address: str = "localhost:50051", queue: str = "orders") -> None:
    # Work that may outlast its lease calls Extend meanwhile.
    poll = pb.LeaseRequest(
        queue=queue, wait=timedelta(seconds=2), lease_duration=timedelta(seconds=30)
    )
    with grpc.insecure_channel(address) as channel:
        gateway = GatewayServiceStub(channel)
        while deliveries := gateway.Lease(poll, timeout=30).deliveries:
            lease_ids = [deliveries[0].lease_id]
            try:
                work(deliveries[0])
            except Exception as error:
                # It comes again after a delay, and is dead-lettered after the last attempt.
                nack = pb.NackRequest(queue=queue, lease_ids=lease_ids, reason=repr(error))
                gateway.Nack(nack, timeout=30)
                continue
            ack = gateway.Ack(pb.AckRequest(queue=queue, lease_ids=lease_ids), timeout=30)
            if (outcome := ack.results[0].outcome) != pb.OUTCOME_OK:
                print("it may run twice:", pb.Outcome.Name(outcome), file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
