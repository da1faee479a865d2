package ackgate_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"ackgate"
)

func TestABatchThatPanicsOrEndsItsGoroutineIsSplit(t *testing.T) {
	client, queue := setUp(t, "a", "exits", "panics", "d")
	settled := make(chan string, 4)
	client.StartBatch(t.Context(), queue, func(_ context.Context, batch []*ackgate.Message) error {
		for _, m := range batch {
			switch m.MessageID {
			case "exits":
				runtime.Goexit()
			case "panics":
				panic("a bug")
			}
		}
		return nil
	}, ackgate.WithBatchSize(4), ackgate.WithBatchWait(time.Hour), ackgate.WithSplitFailedBatch(), ackgate.WithMaxAttempts(1),
		ackgate.WithOnSettled(func(m *ackgate.Message, action ackgate.Action, _ ackgate.Outcome) {
			settled <- fmt.Sprint(m.MessageID, " ", action)
		}))

	all := []string{<-settled, <-settled, <-settled, <-settled}
	slices.Sort(all)
	equal(t, all, []string{"a ack", "d ack", "exits retry", "panics retry"})
}

func TestPausesFromManyGoroutinesCostNoAttempt(t *testing.T) {
	var ids []string
	for i := range 50 {
		ids = append(ids, fmt.Sprint(i))
	}
	client, queue := setUp(t, ids...)
	attempts := make(chan int, len(ids))
	started := make(chan struct{})
	var consumer *ackgate.Consumer
	consumer = client.Start(t.Context(), queue, func(_ context.Context, m *ackgate.Message) error {
		<-started
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				consumer.Pause()
				consumer.State()
				consumer.Resume()
			})
		}
		callers.Wait()
		attempts <- m.Attempt
		return nil
	})
	close(started)

	for range ids {
		equal(t, <-attempts, 1)
	}
}

func TestAConsumerWhoseContextHasEndedIsStopped(t *testing.T) {
	client, queue := setUp(t)
	ctx, stop := context.WithCancel(t.Context())
	subscription := client.Subscribe(ctx, queue)
	subscription.Pause()
	equal(t, subscription.State(), ackgate.ConsumerState{Status: ackgate.StatusPaused})

	stop()
	equal(t, subscription.State(), ackgate.ConsumerState{Status: ackgate.StatusStopped})
	check(t, subscription.Wait())
}
