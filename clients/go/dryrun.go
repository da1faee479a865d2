package ackgate

import (
	"context"
	"log/slog"
)

// DryRun tests a handler with no gateway, and returns what a consumer would send for the message.
// The end of ctx simulates a revoked lease, after which a failure yields the zero Verdict.
//
// The handler gets a copy of m, whose Attempt is at least 1. DryRun panics if m's JSON field
// could not be published. To see checkpoints and follow-ups, use a [Recorder].
func DryRun(ctx context.Context, handler Handler, m Message) Verdict {
	return DryRunBatch(ctx, handler.asBatch(), m)[0]
}

// DryRunBatch is [DryRun] for a batch handler. It returns a verdict for each message.
func DryRunBatch(ctx context.Context, handler BatchHandler, batch ...Message) []Verdict {
	if len(batch) == 0 {
		return nil
	}
	leases := make([]*lease, len(batch))
	for i, m := range batch {
		if err := m.marshalJSON(); err != nil {
			panic("ackgate: DryRun: " + err.Error())
		}
		recorder := new(Recorder)
		if watching, ok := m.held().owner.(*Recorder); ok {
			recorder = watching
		}
		m.Attempt, m.lease = max(m.Attempt, 1), &lease{message: &m, owner: recorder}
		leases[i] = m.lease
	}
	call := newHandlerCall(context.WithoutCancel(ctx), leases, nil)
	revoke := func() {
		for _, l := range leases {
			l.revoked.Store(true)
		}
		call.update(revocation("the test's context ended"))
	}
	if ctx.Err() != nil {
		revoke()
	}
	defer context.AfterFunc(ctx, revoke)()
	call.run(handler, slog.Default())

	verdicts := make([]Verdict, len(batch))
	for i, l := range leases {
		if l.settled() {
			verdicts[i] = l.settlement.Load().verdict
		}
	}
	return verdicts
}
