// Package ackgate consumes from and publishes to RabbitMQ through an ackgate gateway.
//
// A handler's nil acks its message, [Reject] dead-letters it, and any other error retries it. The
// library renews leases, reconnects, and stops gracefully when the context ends. It installs no
// signal handler.
//
// An error from the gateway keeps its gRPC code, which status.Code reads. [DryRun] tests a handler
// with no gateway.
package ackgate
