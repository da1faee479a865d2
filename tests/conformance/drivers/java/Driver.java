import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.ackgate.Ackgate;
import io.ackgate.AckgateException;
import io.ackgate.Binding;
import io.ackgate.Consumer;
import io.ackgate.ConsumerBuilder;
import io.ackgate.ConsumerState;
import io.ackgate.Discard;
import io.ackgate.ManualConsumer;
import io.ackgate.Message;
import io.ackgate.Outcome;
import io.ackgate.Publication;
import io.ackgate.PublishException;
import io.ackgate.PublishOption;
import io.ackgate.Reject;
import io.ackgate.Requeue;
import io.ackgate.Retry;
import io.ackgate.Snooze;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** Steers the library by the protocol of tests/conformance/README.md. */
public final class Driver {
  private static final ObjectMapper JSON =
      new ObjectMapper(
          JsonFactory.builder()
              .streamReadConstraints(
                  StreamReadConstraints.builder().maxStringLength(64 << 20).build())
              .build());

  /** The part of a command that may wait, and yields its reply's fields. */
  private interface Continuation extends Callable<Map<String, ?>> {}

  private final PrintWriter out = new PrintWriter(System.out, true, StandardCharsets.UTF_8);
  private final Map<String, Message> messages = new ConcurrentHashMap<>();
  private final Map<String, CompletableFuture<JsonNode>> finishes = new ConcurrentHashMap<>();
  private Ackgate client;
  private Consumer consumer;

  public static void main(String[] args) throws Exception {
    var driver = new Driver();
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var pool = Executors.newCachedThreadPool();
    for (String line; (line = in.readLine()) != null; ) {
      var command = JSON.readTree(line);
      var continuation = driver.begin(command);
      pool.execute(() -> driver.reply(command, continuation));
    }
    System.exit(0);
  }

  /** Does at once what later commands rely on, so that commands take effect in order. */
  private Continuation begin(JsonNode command) {
    try {
      return switch (command.get("op").asText()) {
        case "connect" -> now(() -> connect(command));
        case "consume" -> consume(command);
        case "set_concurrency" ->
            now(() -> consumer.setConcurrency(command.get("concurrency").asInt()));
        case "pause" -> now(consumer::pause);
        case "resume" -> now(consumer::resume);
        case "state" -> state(consumer.state());
        case "stop" -> now(consumer::stop);
        case "close" ->
            () -> {
              message(command).ack();
              client.close();
              return Map.of();
            };
        case "finish" -> now(() -> finishOf(command.get("lease_id").asText()).complete(command));
        case "settle" -> outcome(settle(command));
        case "extend" -> outcome(extend(message(command), command));
        case "save_checkpoint" ->
            () -> {
              message(command).saveCheckpoint(Wire.checkpoint(command).orElse(new byte[0]));
              return Map.of();
            };
        case "publish_on_ack" ->
            now(
                () ->
                    command
                        .get("messages")
                        .valueStream()
                        .map(Wire::publication)
                        .forEach(message(command)::publishOnAck));
        case "cancel_scheduled" -> () -> cancelScheduled(command);
        case "lease" -> () -> lease(command);
        case "publish" -> () -> publish(command);
        case "declare_queue" -> () -> declareQueue(command);
        case "get_queue" -> () -> getQueue(command);
        default -> throw new IllegalArgumentException("there is no op " + command.get("op"));
      };
    } catch (RuntimeException error) {
      return () -> {
        throw error;
      };
    }
  }

  private static Continuation now(Runnable action) {
    action.run();
    return Map::of;
  }

  private static Continuation outcome(CompletableFuture<Outcome> outcome) {
    return () -> Map.of("outcome", Wire.name(outcome.get()));
  }

  private static Continuation state(ConsumerState state) {
    return () ->
        Map.of(
            "status", Wire.name(state.status()),
            "reason", state.reason(),
            "detail", state.detail(),
            "is_ready", state.isReady());
  }

  private void reply(JsonNode command, Continuation continuation) {
    var reply = new HashMap<String, Object>(Map.of("id", command.get("id")));
    try {
      reply.putAll(continuation.call());
    } catch (Exception error) {
      reply.put("error", describe(error instanceof ExecutionException ? error.getCause() : error));
    }
    emit("reply", reply);
  }

  private static Map<String, ?> describe(Throwable error) {
    if (error instanceof PublishException failed) {
      var outcomes = failed.results().stream().map(result -> Wire.name(result.outcome())).toList();
      return Map.of("code", "PUBLISH", "text", error.toString(), "outcomes", outcomes);
    }
    var code = error instanceof AckgateException failed ? failed.code().name() : "OTHER";
    return Map.of("code", code, "text", error.toString());
  }

  private void emit(String event, Map<String, ?> fields) {
    var line = new HashMap<String, Object>(fields);
    line.put("event", event);
    out.println(JSON.<JsonNode>valueToTree(line));
  }

  private void connect(JsonNode command) {
    var addresses = command.get("addresses").valueStream().map(JsonNode::asText);
    var builder = Ackgate.builder(addresses.toArray(String[]::new));
    Wire.field(command, "token").ifPresent(token -> builder.token(token.asText()));
    Wire.duration(command, "timeout").ifPresent(builder::timeout);
    var tls = command.path("tls");
    if (tls.isObject()) {
      builder.tls();
    }
    if (tls.hasNonNull("ca_file")) {
      builder.tls(Path.of(tls.get("ca_file").asText()));
    }
    if (tls.hasNonNull("cert_file")) {
      builder.clientCertificate(
          Path.of(tls.get("cert_file").asText()), Path.of(tls.get("key_file").asText()));
    }
    client = builder.connect();
  }

  private ConsumerBuilder configure(JsonNode command) {
    var builder = client.consumer(command.get("queue").asText());
    Wire.field(command, "concurrency").ifPresent(n -> builder.concurrency(n.asInt()));
    Wire.field(command, "batch_size").ifPresent(n -> builder.batchSize(n.asInt()));
    Wire.field(command, "max_attempts").ifPresent(n -> builder.maxAttempts(n.asInt()));
    Wire.field(command, "retry_delays")
        .map(delays -> delays.valueStream().map(Wire::duration).toArray(Duration[]::new))
        .ifPresent(builder::retryDelays);
    Wire.duration(command, "lease_duration").ifPresent(builder::leaseDuration);
    Wire.duration(command, "linger").ifPresent(builder::linger);
    Wire.duration(command, "stop_timeout").ifPresent(builder::stopTimeout);
    Wire.duration(command, "batch_wait").ifPresent(builder::batchWait);
    if (command.path("split_failed_batch").asBoolean()) {
      builder.splitFailedBatch();
    }
    if (command.path("wait_for_queue").asBoolean()) {
      builder.waitForQueue();
    }
    return builder.onSettled(
        (message, action, outcome) ->
            emit(
                "settled",
                Map.of(
                    "lease_id", message.leaseId(),
                    "message_id", message.messageId(),
                    "action", Wire.name(action),
                    "outcome", Wire.name(outcome))));
  }

  private Continuation consume(JsonNode command) {
    var builder = configure(command);
    boolean auto = command.path("auto").asBoolean();
    var started =
        switch (command.path("mode").asText()) {
          case "manual" -> builder.startManual();
          case "batch" -> builder.startBatch(batch -> handle(batch, auto));
          default -> builder.start(message -> handle(List.of(message), auto));
        };
    consumer = started;
    return () -> {
      try {
        if (started instanceof ManualConsumer manual) {
          for (Message message; (message = manual.take()) != null; ) {
            emit("started", Map.of("messages", remember(List.of(message))));
          }
        }
      } finally {
        started.awaitTermination();
      }
      return Map.of();
    };
  }

  private void handle(List<Message> batch, boolean auto) throws Exception {
    // A half of a split batch may begin with the same message as the batch did.
    finishes.remove(batch.get(0).leaseId());
    emit("started", Map.of("messages", remember(batch)));
    if (auto) {
      return;
    }
    var finish = awaitFinish(batch.get(0));
    var delay = Wire.duration(finish, "delay").orElse(null);
    var checkpoint = Wire.checkpoint(finish).orElse(null);
    var reason = finish.path("reason").asText();
    switch (finish.get("action").asText()) {
      case "ack" -> {}
      case "retry" ->
          throw checkpoint == null
              ? new Retry(reason, delay)
              : new Retry(reason, delay, checkpoint);
      case "snooze" -> throw checkpoint == null ? new Snooze(delay) : new Snooze(delay, checkpoint);
      case "reject" -> throw new Reject(reason);
      case "requeue" -> throw checkpoint == null ? new Requeue() : new Requeue(checkpoint);
      case "discard" -> throw new Discard();
      case "exit" -> {
        Runtime.getRuntime().addShutdownHook(new Thread(client::close));
        System.exit(3);
      }
      default -> throw new Exception(reason);
    }
  }

  /** Polls {@code isStopping}, as a handler does between the steps of its work. */
  private JsonNode awaitFinish(Message message) throws ExecutionException {
    var subject = Map.of("lease_id", message.leaseId());
    for (boolean stopping = false; ; ) {
      try {
        return finishOf(message.leaseId()).get(20, TimeUnit.MILLISECONDS);
      } catch (InterruptedException revoked) {
        emit("revoked", subject);
      } catch (TimeoutException unfinished) {
        if (!stopping && message.isStopping()) {
          stopping = true;
          emit("stopping", subject);
        }
      }
    }
  }

  private CompletableFuture<JsonNode> finishOf(String leaseId) {
    return finishes.computeIfAbsent(leaseId, unused -> new CompletableFuture<>());
  }

  private List<?> remember(List<Message> received) {
    received.forEach(message -> messages.put(message.leaseId(), message));
    return Wire.describe(received);
  }

  private Message message(JsonNode command) {
    return messages.get(command.get("lease_id").asText());
  }

  private CompletableFuture<Outcome> settle(JsonNode command) {
    var message = message(command);
    var reason = command.path("reason").asText();
    var delay = Wire.duration(command, "delay").orElse(null);
    var checkpoint = Wire.checkpoint(command).orElse(null);
    return switch (command.get("action").asText()) {
      case "ack" -> message.ack();
      case "retry" ->
          checkpoint == null
              ? message.retry(reason, delay)
              : message.retry(reason, delay, checkpoint);
      case "snooze" ->
          checkpoint == null ? message.snooze(delay) : message.snooze(delay, checkpoint);
      case "reject" -> message.reject(reason);
      case "requeue" ->
          checkpoint == null ? message.requeue() : message.requeueWithCheckpoint(checkpoint);
      default -> message.discard();
    };
  }

  private static CompletableFuture<Outcome> extend(Message message, JsonNode command) {
    return Wire.duration(command, "lease_duration").map(message::extend).orElseGet(message::extend);
  }

  private Map<String, ?> lease(JsonNode command) throws InterruptedException {
    var leased =
        client.lease(
            command.get("queue").asText(),
            command.path("max_messages").asInt(1),
            Wire.duration(command, "wait").orElse(Duration.ZERO),
            Wire.duration(command, "lease_duration").orElse(null),
            command.path("max_attempts").asInt(),
            command
                .path("retry_delays")
                .valueStream()
                .map(Wire::duration)
                .toArray(Duration[]::new));
    return Map.of("messages", remember(leased));
  }

  private Map<String, ?> publish(JsonNode command) throws InterruptedException {
    var all = command.get("messages").valueStream().map(Wire::publication).toList();
    if (command.path("allow_unroutable").asBoolean()) {
      all.forEach(Publication::allowUnroutable);
    }
    if (command.path("ordered").asBoolean()) {
      return Map.of("message_ids", client.publish(all, PublishOption.ORDERED));
    }
    return Map.of(
        "message_ids", all.size() == 1 ? List.of(client.publish(all.get(0))) : client.publish(all));
  }

  private Map<String, ?> cancelScheduled(JsonNode command) throws InterruptedException {
    var exchange = command.path("exchange").asText();
    var routingKey = command.path("routing_key").asText();
    var ids = command.get("message_ids").valueStream().map(JsonNode::asText).toList();
    var outcomes =
        ids.size() == 1
            ? List.of(client.cancelScheduled(routingKey, ids.get(0), exchange))
            : client.cancelScheduled(routingKey, ids, exchange);
    return Map.of("outcomes", outcomes.stream().map(Wire::name).toList());
  }

  private Map<String, ?> getQueue(JsonNode command) throws InterruptedException {
    var counts = client.getQueue(command.get("queue").asText());
    return Map.of(
        "ready", counts.ready(),
        "retrying", counts.retrying(),
        "dead_lettered", counts.deadLettered(),
        "consumers", counts.consumers());
  }

  private Map<String, ?> declareQueue(JsonNode command) throws InterruptedException {
    var bindings =
        command.path("bindings").valueStream().map(Wire::binding).toArray(Binding[]::new);
    var arguments = Wire.untagAll(command.path("arguments"));
    return Map.of(
        "created", client.declareQueue(command.get("queue").asText(), arguments, bindings));
  }
}
