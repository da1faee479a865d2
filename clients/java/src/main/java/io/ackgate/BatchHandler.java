package io.ackgate;

import java.util.List;

/** Works on several messages. It is interrupted once all its unsettled messages are revoked. */
@FunctionalInterface
public interface BatchHandler {
  /** May settle each message. Its return or exception settles the others, as a handler's does. */
  void handle(List<Message> messages) throws Exception;
}
