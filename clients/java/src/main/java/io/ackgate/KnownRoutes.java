package io.ackgate;

import java.util.HashSet;
import java.util.Set;

/**
 * The routes on which a gateway has taken a follow-up. An ack with any other route goes by a unary
 * call, where a missing permission does not end the stream. Only the loop uses it.
 */
final class KnownRoutes {
  private static final int MAX_ROUTES = 1024;

  private record Route(String exchange, String routingKey) {
    Route(io.ackgate.v1.Publication publication) {
      this(publication.getExchange(), publication.getRoutingKey());
    }
  }

  private final Set<Route> routes = new HashSet<>();

  boolean hasAllOf(Lease lease) {
    var followUps = lease.followUps();
    return followUps.isEmpty() || followUps.stream().map(Route::new).allMatch(routes::contains);
  }

  void addAllOf(Lease lease) {
    var followUps = lease.followUps();
    if (!followUps.isEmpty()) {
      if (routes.size() > MAX_ROUTES) {
        routes.clear();
      }
      followUps.forEach(followUp -> routes.add(new Route(followUp)));
    }
  }
}
