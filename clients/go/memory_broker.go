package ackgate

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	pb "ackgate/gen/ackgate/v1"
)

// How long a gateway answers that a cancellation is too late.
const firedMemory = 24 * time.Hour

// A memoryBroker has the queues and timers of a [MemoryClient], whose lock guards it.
type memoryBroker struct {
	now          time.Time
	published    []*pb.Publication
	deadLettered []Message
	queued       []*memoryMessage // Of all queues.
	done         map[doneKey]bool
	lastFence    int64
	timers       []memoryTimer // Soonest first.
	cancelled    map[timerKey]bool
	firedAt      map[timerKey]time.Time
}

type (
	doneKey  struct{ queue, messageID string }
	timerKey struct{ exchange, routingKey, messageID string }
)

type memoryTimer struct {
	key  timerKey
	sent *pb.Publication
	due  time.Time
}

type memoryMessage struct {
	sent        *pb.Publication
	readyAt     time.Time
	failures    int
	redelivered bool
	lastFailure string
	checkpoint  []byte
}

func newMemoryBroker() memoryBroker {
	return memoryBroker{
		now:       time.Now().UTC().Truncate(time.Second),
		done:      map[doneKey]bool{},
		cancelled: map[timerKey]bool{},
		firedAt:   map[timerKey]time.Time{},
	}
}

func (b *memoryBroker) accept(p *pb.Publication) {
	sent := proto.CloneOf(p) // The caller may reuse the body's array.
	sent.Message.MessageId = cmp.Or(sent.Message.MessageId, uuid.NewString())
	if sent.Delay == nil && sent.DeliverAt == nil {
		b.route(sent)
		return
	}
	timer := memoryTimer{timerKey{sent.Exchange, sent.RoutingKey, sent.Message.MessageId}, sent, b.now.Add(sent.Delay.AsDuration())}
	if sent.DeliverAt != nil && sent.DeliverAt.AsTime().After(b.now) {
		timer.due = sent.DeliverAt.AsTime()
	}
	b.removeTimer(timer.key)
	delete(b.cancelled, timer.key)
	b.timers = append(b.timers, timer)
	slices.SortStableFunc(b.timers, func(x, y memoryTimer) int { return x.due.Compare(y.due) })
	b.advance(0)
}

func (b *memoryBroker) route(sent *pb.Publication) {
	b.published = append(b.published, sent)
	if sent.Exchange == "" {
		b.queued = append(b.queued, &memoryMessage{sent: sent, readyAt: b.now})
	}
}

func (b *memoryBroker) removeTimer(key timerKey) (found bool) {
	before := len(b.timers)
	b.timers = slices.DeleteFunc(b.timers, func(timer memoryTimer) bool { return timer.key == key })
	return len(b.timers) < before
}

func (b *memoryBroker) cancel(key timerKey) CancelOutcome {
	switch {
	case b.removeTimer(key) || b.cancelled[key]:
		b.cancelled[key] = true
		return CancelCancelled
	case b.now.Before(b.firedAt[key].Add(firedMemory)):
		return CancelTooLate
	default:
		return CancelNotFound
	}
}

func (b *memoryBroker) advance(d time.Duration) {
	b.now = b.now.Add(d)
	for ; len(b.timers) > 0 && !b.timers[0].due.After(b.now); b.timers = b.timers[1:] {
		b.firedAt[b.timers[0].key] = b.timers[0].due
		b.route(b.timers[0].sent)
	}
}

func (b *memoryBroker) takeReady(queue string) (ready []*memoryMessage) {
	b.queued = slices.DeleteFunc(b.queued, func(q *memoryMessage) bool {
		if q.sent.RoutingKey != queue || q.readyAt.After(b.now) {
			return false
		}
		ready = append(ready, q)
		return true
	})
	return ready
}

// handOut reports false for a duplicate of a message that is done.
func (b *memoryBroker) handOut(q *memoryMessage) (_ Message, isNew bool) {
	b.lastFence++
	m := q.message()
	m.LeaseID, m.Fence = uuid.NewString(), b.lastFence
	return m, !b.done[q.key()]
}

func (b *memoryBroker) settle(q *memoryMessage, verdict Verdict, recorder *Recorder, maxAttempts int) {
	if saved := recorder.Checkpoints(); len(saved) > 0 {
		q.checkpoint = saved[len(saved)-1]
	}
	switch action := verdict.Action; {
	case action == ActionAck:
		b.done[q.key()] = true
		for _, followUp := range recorder.sent() {
			b.accept(followUp)
		}
	case action == ActionReject || (action == ActionRetry && q.failures+1 >= maxAttempts):
		b.deadLettered = append(b.deadLettered, q.message())
	case action != ActionDiscard:
		if action == ActionRetry {
			q.failures, q.lastFailure = q.failures+1, verdict.Reason
		}
		q.redelivered, q.readyAt = true, b.now.Add(verdict.Delay)
		b.queued = append(b.queued, q)
	}
}

func (q *memoryMessage) key() doneKey { return doneKey{q.sent.RoutingKey, q.sent.Message.MessageId} }

func (q *memoryMessage) message() Message {
	p := decodeSent(q.sent)
	p.Delay, p.DeliverAt = 0, time.Time{}
	return Message{
		Publication: p,
		Queue:       p.RoutingKey,
		Attempt:     q.failures + 1,
		Redelivered: q.redelivered,
		LastFailure: q.lastFailure,
		DedupKey:    p.MessageID,
		Checkpoint:  bytes.Clone(q.checkpoint),
	}
}
