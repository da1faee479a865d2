package io.ackgate;

import io.ackgate.v1.ConsumeRequest;
import io.ackgate.v1.ConsumeResponse;
import io.ackgate.v1.Delivery;
import io.ackgate.v1.Flow;
import io.ackgate.v1.GatewayServiceGrpc;
import io.ackgate.v1.LeaseResult;
import io.ackgate.v1.Notice;
import io.ackgate.v1.Revoked;
import io.ackgate.v1.Subscribe;
import io.ackgate.v1.Subscribed;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Metadata;
import io.grpc.Status;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** One Consume stream, with its leases and its unanswered requests. Only the loop uses it. */
final class Stream extends ClientCall.Listener<ConsumeResponse> {
  private static final Duration SUBSCRIBE_TIMEOUT = Duration.ofSeconds(15);

  interface Listener {
    void delivered(Stream stream, List<Delivery> deliveries);

    void answered(Request request, List<LeaseResult> results);

    void revoked(List<Lease> leases, String why);

    /** Called each time the gateway says what prefetch is in force. */
    void granted(Stream stream, int prefetch);

    /** Called with the state at the subscription, and after each later notice. */
    void stateChanged(Stream stream, ConsumerState state);

    void draining(Stream stream, String detail);

    /** The error is null if the client closed it. */
    void ended(Stream stream, AckgateException error);

    /** Called after each response. */
    void progressed();
  }

  final Gateways.Selection selection;

  /** The leases to renew, oldest first. */
  final Map<String, Lease> held = new LinkedHashMap<>();

  private final Listener listener;
  private final String name;
  private final ClientCall<ConsumeRequest, ConsumeResponse> call;
  private final EventLoop.Timer watchdog;
  private final Map<Integer, Request> unanswered = new LinkedHashMap<>();
  private int lastRequestId;
  private int unansweredFlows;
  private int prefetch;
  private Duration silenceLimit = SUBSCRIBE_TIMEOUT;
  private long heardAt = System.nanoTime();
  private Long subscribedAt;
  private ConsumerState state = ConsumerState.of(ConsumerState.Status.FLOWING, "");
  private boolean silentSinceRenewal;
  private boolean draining;
  private boolean ended;

  Stream(Gateways.Selection selection, EventLoop loop, Subscribe subscribe, Listener listener) {
    this.selection = selection;
    this.listener = listener;
    name = Log.quote(subscribe.getQueue()) + " at " + selection.address();
    prefetch = subscribe.getPrefetch();
    call =
        selection.newCall(
            GatewayServiceGrpc.getConsumeMethod(), CallOptions.DEFAULT.withExecutor(loop));
    call.start(this, new Metadata());
    call.request(Integer.MAX_VALUE);
    unansweredFlows++;
    call.sendMessage(ConsumeRequest.newBuilder().setSubscribe(subscribe).build());
    watchdog = loop.timer();
    watch();
  }

  void send(Request request) {
    unanswered.put(++lastRequestId, request);
    call.sendMessage(request.proto().toBuilder().setRequestId(lastRequestId).build());
  }

  void flow(Flow.Builder flow) {
    prefetch = flow.getPrefetch();
    unansweredFlows++;
    call.sendMessage(ConsumeRequest.newBuilder().setFlow(flow).build());
  }

  /** Extends every lease, or ends the stream if it has been silent since the last time. */
  void renew(Duration leaseDuration) {
    if (silentSinceRenewal) {
      endAsDead();
    } else if (!held.isEmpty()) {
      silentSinceRenewal = true;
      Request.extensions(held.values(), leaseDuration).forEach(this::send);
    }
  }

  /** The leases whose settlements it has sent and had no answer to. */
  List<Lease> unansweredSettlements() {
    var leases = new ArrayList<Lease>();
    for (var request : unanswered.values()) {
      if (!request.proto().hasExtend()) {
        leases.addAll(request.leases());
      }
    }
    return leases;
  }

  /** Whether an unanswered ack may be why the stream ended with this error. */
  boolean followUpsRefused(AckgateException error) {
    return unanswered.values().stream().anyMatch(request -> request.followUpsRefused(error));
  }

  boolean awaitsAnswers() {
    return unansweredFlows > 0
        || unanswered.values().stream().anyMatch(request -> !request.proto().hasExtend());
  }

  boolean isDraining() {
    return draining;
  }

  boolean isOpen() {
    return !ended;
  }

  boolean hasLasted(Duration time) {
    return subscribedAt != null && System.nanoTime() - subscribedAt >= time.toNanos();
  }

  void close() {
    end(null);
  }

  @Override
  public void onMessage(ConsumeResponse response) {
    if (ended) {
      return;
    }
    heardAt = System.nanoTime();
    silentSinceRenewal = false;
    switch (response.getKindCase()) {
      case SUBSCRIBED -> subscribed(response.getSubscribed());
      case BATCH -> listener.delivered(this, response.getBatch().getDeliveriesList());
      case ANSWER ->
          listener.answered(
              unanswered.remove(response.getRequestId()), response.getAnswer().getResultsList());
      case REVOKED -> revoked(response.getRevoked());
      case NOTICE -> notice(response.getNotice());
      default -> {}
    }
    listener.progressed();
  }

  @Override
  public void onClose(Status status, Metadata trailers) {
    end(
        new AckgateException(
            status.isOk() ? Status.UNAVAILABLE.withDescription("the stream ended") : status));
  }

  private void subscribed(Subscribed settings) {
    if (--unansweredFlows == 0 && settings.getPrefetch() < prefetch) {
      Log.warn(
          "%s: the queue allows a prefetch of %d, not %d"
              .formatted(name, settings.getPrefetch(), prefetch));
    }
    if (subscribedAt == null) {
      subscribedAt = heardAt;
      silenceLimit = Durations.fromProto(settings.getHeartbeatInterval()).multipliedBy(3);
      watch();
      listener.stateChanged(this, state);
      Log.info("consuming " + name);
    }
    listener.granted(this, settings.getPrefetch());
  }

  private void revoked(Revoked revoked) {
    var leases = revoked.getLeaseIdsList().stream().map(held::get).filter(Objects::nonNull);
    listener.revoked(leases.toList(), revoked.getReason().name().replace("REVOKE_REASON_", ""));
  }

  private void notice(Notice notice) {
    var stateName = notice.getState().name().replace("STREAM_STATE_", "");
    var text = name + " is " + stateName + ": " + Log.quote(notice.getDetail());
    switch (notice.getState()) {
      case STREAM_STATE_DRAINING -> {
        Log.info(text);
        draining = true;
        listener.draining(this, notice.getDetail());
      }
      case STREAM_STATE_FLOWING, STREAM_STATE_ISOLATING -> Log.info(text);
      default -> Log.warn(text);
    }
    state = ConsumerState.after(notice);
    if (subscribedAt != null) {
      listener.stateChanged(this, state);
    }
  }

  private void watch() {
    var left = silenceLimit.minusNanos(System.nanoTime() - heardAt);
    if (left.isNegative()) {
      endAsDead();
    } else {
      watchdog.set(left, this::watch);
    }
  }

  private void endAsDead() {
    selection.failOver(true);
    end(new AckgateException(Status.UNAVAILABLE.withDescription("the gateway is silent")));
  }

  private void end(AckgateException error) {
    if (!ended) {
      ended = true;
      watchdog.cancel();
      call.cancel("the consumer closed its stream", null);
      listener.ended(this, error);
      for (var request : unanswered.values()) {
        if (request.saved() != null) {
          request.saved().complete(Outcome.UNAVAILABLE);
        }
      }
    }
  }

  @Override
  public String toString() {
    return name;
  }
}
