package ackgate_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"ackgate"
)

var _ ackgate.MessagePublisher = (*ackgate.Client)(nil)

func publish(t *testing.T, client ackgate.MessagePublisher, batch ...ackgate.Publication) {
	t.Helper()
	_, err := client.PublishBatch(t.Context(), batch)
	check(t, err)
}

func idsOf(publications []ackgate.Publication) (ids []string) {
	for _, p := range publications {
		ids = append(ids, p.MessageID)
	}
	return ids
}

func TestAMemoryClientRecordsACopyOfWhatIsPublished(t *testing.T) {
	client, body := new(ackgate.MemoryClient), []byte("first")
	id, err := client.Publish(t.Context(), ackgate.Publication{Exchange: "shop", RoutingKey: "orders", Body: body})
	check(t, err)
	copy(body, "other")

	equal(t, idsOf(client.Published()), []string{id})
	equal(t, string(client.Published()[0].Body), "first")
	equal(t, client.Run(t.Context(), "orders", func(context.Context, *ackgate.Message) error { return nil }), nil)
}

func TestAMemoryClientRefusesWhatAClientWould(t *testing.T) {
	client := new(ackgate.MemoryClient)
	_, err := client.PublishBatch(t.Context(), []ackgate.Publication{{}, {Delay: -1}})
	mentions(t, err, "the delay must be")
	_, err = client.Publish(t.Context(), ackgate.Publication{Delay: time.Second}, ackgate.WithOrdered())
	mentions(t, err, "ordered")
	equal(t, client.Published(), nil)

	defer func() { mentions(t, fmt.Errorf("%v", recover()), "not negative") }()
	client.Advance(-time.Second)
}

func TestAMemoryClientPublishesScheduledMessagesWhenTheyAreDue(t *testing.T) {
	client := new(ackgate.MemoryClient)
	publish(t, client,
		ackgate.Publication{MessageID: "replaced", Delay: time.Second},
		ackgate.Publication{MessageID: "replaced", Delay: time.Hour},
		ackgate.Publication{MessageID: "sooner", DeliverAt: client.Now().Add(time.Minute)},
		ackgate.Publication{MessageID: "past", DeliverAt: client.Now().Add(-time.Minute)},
	)
	client.Advance(time.Minute - 1)
	equal(t, idsOf(client.Published()), []string{"past"})
	equal(t, idsOf(client.Scheduled()), []string{"sooner", "replaced"})

	client.Advance(59*time.Minute + 1)
	equal(t, idsOf(client.Published()), []string{"past", "sooner", "replaced"})
	equal(t, client.Scheduled(), nil)
}

func TestAMemoryClientAnswersCancellationsTruthfully(t *testing.T) {
	client := new(ackgate.MemoryClient)
	cancel := func(exchange string, ids ...string) string {
		outcomes, err := client.CancelScheduledBatch(t.Context(), "expire", ids, ackgate.WithExchange(exchange))
		check(t, err)
		return fmt.Sprint(outcomes)
	}
	schedule := func(id string) {
		publish(t, client, ackgate.Publication{Exchange: "shop", RoutingKey: "expire", MessageID: id, Delay: time.Minute})
	}
	schedule("a")
	schedule("b")
	equal(t, cancel("", "a"), "[not_found]")
	equal(t, cancel("shop", "a", "a", "c"), "[cancelled cancelled not_found]")
	client.Advance(time.Minute)
	equal(t, cancel("shop", "a", "b"), "[cancelled too_late]")
	equal(t, idsOf(client.Published()), []string{"b"})

	schedule("a")
	client.Advance(24 * time.Hour)
	equal(t, cancel("shop", "a", "b"), "[too_late not_found]")
}

func TestAMemoryClientKeepsAJobsProgressBetweenRuns(t *testing.T) {
	client := new(ackgate.MemoryClient)
	job := ackgate.Publication{RoutingKey: "jobs", MessageID: "job"}
	publish(t, client, job)
	var seen []string
	run := func(result error) int {
		return len(client.Run(t.Context(), "jobs", func(ctx context.Context, m *ackgate.Message) error {
			seen = append(seen, fmt.Sprintf("%d %q %q %d", m.Attempt, m.Checkpoint, m.LastFailure, m.Fence))
			check(t, m.SaveCheckpoint(ctx, []byte("saved")))
			check(t, m.PublishOnAck(ackgate.Publication{RoutingKey: "next", MessageID: fmt.Sprint("after-", len(seen))}))
			return result
		}))
	}

	run(errors.New("busy"))
	run(ackgate.WithCheckpoint(ackgate.Snooze(time.Hour), []byte("snoozed")))
	equal(t, run(nil), 0)
	client.Advance(time.Hour)
	run(nil)

	equal(t, seen, []string{`1 "" "" 1`, `2 "saved" "busy" 2`, `2 "snoozed" "busy" 3`})
	equal(t, idsOf(client.Published()), []string{"job", "after-3"})
	publish(t, client, job)
	equal(t, run(nil), 0)
}

func TestAMemoryClientDeadLettersRejectionsAndLastAttempts(t *testing.T) {
	client := &ackgate.MemoryClient{MaxAttempts: 2}
	results := map[string]error{"fails": errors.New("no"), "rejected": ackgate.Reject("no"), "discarded": ackgate.ErrDiscard}
	for id := range results {
		publish(t, client, ackgate.Publication{RoutingKey: "jobs", MessageID: id})
	}
	for _, ready := range []int{3, 1, 0} {
		equal(t, len(client.Run(t.Context(), "jobs", func(_ context.Context, m *ackgate.Message) error { return results[m.MessageID] })), ready)
	}
	dead := client.DeadLettered()
	equal(t, []any{len(dead), dead[0].MessageID, dead[1].MessageID, dead[1].Attempt}, []any{2, "rejected", "fails", 2})
}

func TestAHandlerCanUseItsMemoryClient(t *testing.T) {
	client := new(ackgate.MemoryClient)
	publish(t, client, ackgate.Publication{RoutingKey: "jobs"})
	client.Run(t.Context(), "jobs", func(_ context.Context, m *ackgate.Message) error {
		publish(t, client, ackgate.Publication{RoutingKey: "jobs"})
		return m.PublishOnAck(ackgate.Publication{RoutingKey: "jobs", Delay: time.Second})
	})
	equal(t, len(client.Published()), 2)
	equal(t, len(client.Scheduled()[0].MessageID), 36)
}
