"""A scripted gateway that records each Ack, Nack and Extend, whether on a stream or unary."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from ackgate.v1 import gateway_pb2 as pb
from ackgate.v1 import gateway_pb2_grpc as rpc

from harness.process import LOOPBACK
from harness.waiting import eventually

THIRTY_DAYS = 30 * 24 * 3600


def delivery(number, keyed=True):
    name = f"m{number}"
    return pb.Delivery(
        lease_id=f"lease-{number}",
        attempt=1,
        message={"message_id": name},
        dedup_key=name if keyed else "",
    )


class RecordingGateway(rpc.GatewayServiceServicer):
    """Its first stream hands out `deliveries` in one batch. Every lease has 30 days left.

    `answer(kind, request)` gives the outcome, or a `grpc.StatusCode` that ends the call or stream.
    """

    def __init__(self):
        self.deliveries = [delivery(0)]
        self.answer = lambda kind, request: pb.OUTCOME_OK
        self.subscriptions = []
        self.requests = []
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = grpc.server(ThreadPoolExecutor(8))
        rpc.add_GatewayServiceServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port(f"{LOOPBACK}:0")
        self.address = f"{LOOPBACK}:{self.port}"
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def received(self, kind):
        """`kind` is "ack", "nack", "extend" or, for an Extend with a checkpoint, "save"."""
        return [request for each, request in self.requests if each == kind]

    def await_received(self, kind, count=1):
        eventually(lambda: len(self.received(kind)) >= count, f"{count} of {kind}")
        return self.received(kind)

    def _results(self, kind, request, context):
        if kind == "extend" and request.checkpoint:
            kind = "save"
        with self._lock:
            self.requests.append((kind, request))
            outcome = self.answer(kind, request)
        if isinstance(outcome, grpc.StatusCode):
            context.abort(outcome, "the script refuses this")
        return [
            pb.LeaseResult(lease_id=lease_id, outcome=outcome, time_left={"seconds": THIRTY_DAYS})
            for lease_id in request.lease_ids
        ]

    def Ack(self, request, context):
        return pb.AckResponse(results=self._results("ack", request, context))

    def Nack(self, request, context):
        return pb.NackResponse(results=self._results("nack", request, context))

    def Extend(self, request, context):
        return pb.ExtendResponse(results=self._results("extend", request, context))

    def Consume(self, requests, context):
        self.subscriptions.append(next(requests).subscribe)
        settings = {
            "prefetch": 100,
            "heartbeat_interval": {"seconds": 60},
            "max_hold": {"seconds": THIRTY_DAYS},
        }
        yield pb.ConsumeResponse(subscribed=settings)
        if len(self.subscriptions) == 1:
            yield pb.ConsumeResponse(batch={"deliveries": self.deliveries})
        for request in requests:
            kind = request.WhichOneof("kind")
            if kind == "flow":
                answer = {"subscribed": settings | {"paused": request.flow.paused}}
            else:
                results = self._results(kind, getattr(request, kind), context)
                answer = {"answer": {"results": results}}
            yield pb.ConsumeResponse(request_id=request.request_id, **answer)
