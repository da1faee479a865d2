package io.ackgate;

import com.google.protobuf.ByteString;
import io.ackgate.v1.AckRequest;
import io.ackgate.v1.ConsumeRequest;
import io.ackgate.v1.ExtendRequest;
import io.ackgate.v1.LeaseResult;
import io.ackgate.v1.NackAction;
import io.ackgate.v1.NackRequest;
import io.grpc.Status;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Function;

/**
 * One Ack, Nack or Extend, for a stream or a unary call, and the leases that it names.
 *
 * @param saved gets a stream's answer to a checkpoint; null for other requests
 */
record Request(ConsumeRequest proto, List<Lease> leases, CompletableFuture<Outcome> saved) {
  static final int MAX_LEASES = 10_000;

  /** With follow-ups or a checkpoint, {@code alone} is the request's only lease. Otherwise null. */
  private record Kind(String queue, Settlement settlement, Lease alone) {}

  Request(ConsumeRequest proto, List<Lease> leases) {
    this(proto, leases, null);
  }

  /** As few requests as carry these leases' settlements, keeping their order within each. */
  static List<Request> settlements(Collection<Lease> leases) {
    var kinds = new LinkedHashMap<Kind, List<Lease>>();
    for (var lease : leases) {
      boolean alone = !lease.followUps().isEmpty() || lease.nackCheckpoint() != null;
      var kind = new Kind(lease.queue, lease.settlement(), alone ? lease : null);
      kinds.computeIfAbsent(kind, unused -> new ArrayList<>()).add(lease);
    }
    var requests = new ArrayList<Request>();
    kinds.forEach((kind, alike) -> requests.addAll(split(alike, ids -> request(kind, ids))));
    return requests;
  }

  /** The requests that extend these leases, which are of one queue. */
  static List<Request> extensions(Collection<Lease> leases, Duration duration) {
    var all = List.copyOf(leases);
    return split(
        all,
        ids -> {
          var extend = ExtendRequest.newBuilder().setQueue(all.get(0).queue).addAllLeaseIds(ids);
          if (duration != null) {
            extend.setLeaseDuration(Durations.toProto(duration));
          }
          return ConsumeRequest.newBuilder().setExtend(extend).build();
        });
  }

  static Request save(Lease lease, ByteString checkpoint) {
    var extend =
        ExtendRequest.newBuilder()
            .setQueue(lease.queue)
            .addLeaseIds(lease.id)
            .setCheckpoint(checkpoint);
    var proto = ConsumeRequest.newBuilder().setExtend(extend).build();
    return new Request(proto, List.of(lease), new CompletableFuture<>());
  }

  /** Whether its follow-ups may be the cause of this error. */
  boolean followUpsRefused(AckgateException error) {
    return proto.getAck().getPublicationsCount() > 0
        && (error.code() == Status.Code.PERMISSION_DENIED
            || error.code() == Status.Code.INVALID_ARGUMENT);
  }

  /** Pairs each lease with its result. */
  void match(List<LeaseResult> results, BiConsumer<Lease, LeaseResult> action) {
    for (int i = 0; i < leases.size(); i++) {
      action.accept(leases.get(i), results.get(i));
    }
  }

  private static List<Request> split(
      List<Lease> leases, Function<List<String>, ConsumeRequest> request) {
    var requests = new ArrayList<Request>();
    for (int from = 0; from < leases.size(); from += MAX_LEASES) {
      var part = leases.subList(from, Math.min(from + MAX_LEASES, leases.size()));
      requests.add(new Request(request.apply(part.stream().map(lease -> lease.id).toList()), part));
    }
    return requests;
  }

  private static ConsumeRequest request(Kind kind, List<String> ids) {
    var settlement = kind.settlement();
    var request = ConsumeRequest.newBuilder();
    if (settlement.action() == Action.ACK) {
      var ack = AckRequest.newBuilder().setQueue(kind.queue()).addAllLeaseIds(ids);
      if (kind.alone() != null) {
        ack.addAllPublications(kind.alone().followUps());
      }
      return request.setAck(ack).build();
    }
    var nack =
        NackRequest.newBuilder()
            .setQueue(kind.queue())
            .addAllLeaseIds(ids)
            .setAction(NackAction.valueOf("NACK_ACTION_" + settlement.action()))
            .setReason(settlement.reason());
    if (settlement.delay() != null) {
      nack.setDelay(Durations.toProto(settlement.delay()));
    }
    if (kind.alone() != null) {
      nack.setCheckpoint(kind.alone().nackCheckpoint());
    }
    return request.setNack(nack).build();
  }
}
