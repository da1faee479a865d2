package ackgate_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"ackgate"
)

func transcode(ctx context.Context, m *ackgate.Message) error {
	part, _ := strconv.Atoi(string(m.Checkpoint))
	for part++; part <= 3; part++ {
		select {
		case <-m.Stopping():
			return ackgate.WithCheckpoint(ackgate.ErrRequeue, []byte(strconv.Itoa(part)))
		default:
		}
		if err := m.SaveCheckpoint(ctx, []byte(strconv.Itoa(part))); err != nil {
			return err
		}
	}
	return m.PublishOnAck(ackgate.Publication{RoutingKey: "notify", JSON: []any{string(m.Checkpoint), m.Fence}, Delay: time.Minute})
}

func ExampleRecorder() {
	var recorder ackgate.Recorder
	message := recorder.Watch(ackgate.Message{Checkpoint: []byte("1"), Fence: 7})

	verdict := ackgate.DryRun(context.Background(), transcode, message)

	next := recorder.FollowUps()[0]
	fmt.Printf("%s after %s, then %s to %s in %v with the ID %q", verdict.Action, recorder.Checkpoints(), next.Body, next.RoutingKey, next.Delay, next.MessageID)
	// Output: ack after [2 3], then ["3",7] to notify in 1m0s with the ID ""
}

func TestAStoppingHandlerRequeuesWithItsCheckpoint(t *testing.T) {
	var recorder ackgate.Recorder
	recorder.Stop()
	equal(t, ackgate.DryRun(t.Context(), transcode, recorder.Watch(ackgate.Message{})).Action, ackgate.ActionRequeue)
	equal(t, recorder.Checkpoints(), [][]byte{[]byte("1")})
}

func TestWithCheckpointKeepsTheVerdict(t *testing.T) {
	for _, err := range []error{nil, errors.New("down"), ackgate.ErrRequeue, ackgate.Snooze(time.Hour), ackgate.Retry("busy", time.Second)} {
		verdictOn := func(err error) ackgate.Verdict {
			return ackgate.DryRun(t.Context(), func(context.Context, *ackgate.Message) error { return err }, ackgate.Message{DedupKey: "a"})
		}
		wrapped := ackgate.WithCheckpoint(err, []byte("1"))
		failsWith(t, wrapped, err)
		equal(t, verdictOn(wrapped), verdictOn(err))
	}
}

func TestANackLeavesOutFollowUpsAndACheckpointThatCannotBeSaved(t *testing.T) {
	var recorder ackgate.Recorder
	message := recorder.Watch(ackgate.Message{})
	for size, batch := range map[int][]ackgate.Message{0: {message}, 64<<10 + 1: {message}, 1: {message, message}} {
		verdicts := ackgate.DryRunBatch(t.Context(), func(_ context.Context, batch []*ackgate.Message) error {
			check(t, batch[0].PublishOnAck(ackgate.Publication{RoutingKey: "ship"}))
			return ackgate.WithCheckpoint(ackgate.ErrRequeue, make([]byte, size))
		}, batch...)
		equal(t, verdicts[0].Action, ackgate.ActionRequeue)
	}
	equal(t, len(recorder.Checkpoints())+len(recorder.FollowUps()), 0)
}

func TestABadSaveFailsAtTheCall(t *testing.T) {
	m := &ackgate.Message{DedupKey: "a"}
	mentions(t, m.SaveCheckpoint(t.Context(), nil), "empty")
	mentions(t, m.SaveCheckpoint(t.Context(), make([]byte, 64<<10+1)), "64 KiB")
	mentions(t, new(ackgate.Message).SaveCheckpoint(t.Context(), []byte("1")), "key")
	check(t, m.SaveCheckpoint(t.Context(), make([]byte, 64<<10)))
	m.Ack()
	mentions(t, m.SaveCheckpoint(t.Context(), []byte("1")), "settled")
	equal(t, len(m.Checkpoint), 64<<10)
}

func TestABadFollowUpFailsAtTheCall(t *testing.T) {
	m := new(ackgate.Message)
	for words, p := range map[string]ackgate.Publication{
		"255":            {RoutingKey: strings.Repeat("é", 128)},
		"TTL":            {TTL: new(-time.Second)},
		"finite":         {Headers: ackgate.Headers{"a": []any{math.NaN()}}},
		"not both":       {Delay: time.Second, DeliverAt: time.Now()},
		"0 to 366 days":  {Delay: -time.Second},
		"366 days ahead": {DeliverAt: time.Now().Add(367 * day)},
		"1 MiB":          {Body: make([]byte, 1<<20)},
	} {
		mentions(t, m.PublishOnAck(p), words)
	}
	for range 100 {
		check(t, m.PublishOnAck(ackgate.Publication{}))
	}
	mentions(t, m.PublishOnAck(ackgate.Publication{}), "100")
	m.Ack()
	mentions(t, m.PublishOnAck(ackgate.Publication{}), "settled")
}

func TestAFollowUpKeepsTheBodyThatItWasGiven(t *testing.T) {
	var recorder ackgate.Recorder
	m, body := recorder.Watch(ackgate.Message{}), []byte("a")
	check(t, m.PublishOnAck(ackgate.Publication{Body: body}))
	body[0] = 'b'
	m.Ack()
	equal(t, recorder.FollowUps()[0].Body, []byte("a"))
}

// The gateway refuses this decimal, which the library does not check.
var refusedFollowUp = ackgate.Headers{"price": ackgate.Decimal("many")}

func TestAFollowUpThatEndsTheStreamFailsOnlyItsOwnAttempt(t *testing.T) {
	client, queue := setUp(t, "good", "bad")
	_, next := setUp(t)
	subscription := client.Subscribe(t.Context(), queue, ackgate.WithConcurrency(1), ackgate.WithRetryDelays(time.Millisecond))
	for m := range subscription.Messages() {
		if m.Attempt == 2 {
			equal(t, m.MessageID, "bad")
			mentions(t, errors.New(m.LastFailure), "price")
			m.Ack()
			break
		}
		// The first ack makes the route known, so the second goes on the stream.
		followUp := ackgate.Publication{RoutingKey: next}
		if m.MessageID == "bad" {
			followUp.Headers = refusedFollowUp
		}
		check(t, m.PublishOnAck(followUp))
		outcome, err := m.Ack().Wait(t.Context())
		check(t, err)
		equal(t, outcome == ackgate.OutcomeGone, m.MessageID == "bad")
	}
	check(t, subscription.Wait())
}
