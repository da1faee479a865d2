package ackgate_test

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"net"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"ackgate"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func failsWith(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func mentions(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error about %s", err, text)
	}
}

// setUp returns a client of the gateway at ACKGATE_TEST_ADDRESS, and a new queue with these messages.
func setUp(t *testing.T, messageIDs ...string) (*ackgate.Client, string) {
	t.Helper()
	address := os.Getenv("ACKGATE_TEST_ADDRESS")
	if address == "" {
		t.Fatal("set ACKGATE_TEST_ADDRESS to a gateway's address")
	}
	client, err := ackgate.Connect(address)
	check(t, err)
	t.Cleanup(func() { client.Close() })
	queue := "go-" + rand.Text()
	_, err = client.DeclareQueue(t.Context(), queue, ackgate.QueueOptions{Arguments: ackgate.Headers{"x-queue-type": "classic"}})
	check(t, err)
	for _, id := range messageIDs {
		_, err = client.Publish(t.Context(), ackgate.Publication{RoutingKey: queue, MessageID: id})
		check(t, err)
	}
	return client, queue
}

func leaseOne(t *testing.T, client *ackgate.Client, queue string) *ackgate.Message {
	t.Helper()
	messages, err := client.Lease(t.Context(), queue, ackgate.LeaseOptions{Wait: time.Minute})
	check(t, err)
	if len(messages) != 1 {
		t.Fatalf("leased %d messages", len(messages))
	}
	return messages[0]
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	_, err := ackgate.Connect(" , ")
	mentions(t, err, "needs an address")
	_, err = ackgate.Connect("localhost:50051", ackgate.WithToken("se\ncret"))
	equal(t, err.Error(), "ackgate: the token must be printable ASCII")

	client, queue := setUp(t)
	mentions(t, client.Consume(t.Context(), queue, nil), "handler is nil")
	handle := func(context.Context, []*ackgate.Message) error { return nil }
	mentions(t, client.ConsumeBatch(t.Context(), "\xff", handle), "UTF-8")
	for name, option := range map[string]ackgate.ConsumeOption{
		"concurrency":    ackgate.WithConcurrency(0),
		"batch size":     ackgate.WithBatchSize(-1),
		"lease duration": ackgate.WithLeaseDuration(30),
		"linger":         ackgate.WithLinger(-time.Second),
	} {
		mentions(t, client.ConsumeBatch(t.Context(), queue, handle, option), name)
	}
}

func TestGosOwnTypesCanBeSentAsHeaders(t *testing.T) {
	client, queue := setUp(t)
	_, err := client.Publish(t.Context(), ackgate.Publication{RoutingKey: queue, Headers: ackgate.Headers{
		"small": uint8(7), "float": float32(1.5), "binary": "\xff", "list": []int{1}, "table": map[string]bool{"on": true},
	}})
	check(t, err)
	equal(t, leaseOne(t, client, queue).Headers, ackgate.Headers{
		"small": int64(7), "float": 1.5, "binary": []byte{0xff}, "list": []any{int64(1)}, "table": ackgate.Headers{"on": true},
	})

	cycle := ackgate.Headers{}
	cycle["again"] = cycle
	for _, bad := range []any{uint64(math.MaxUint64), time.Time{}, struct{}{}, map[int]int{}, cycle} {
		_, err := client.Publish(t.Context(), ackgate.Publication{RoutingKey: queue, Headers: ackgate.Headers{"bad": bad}})
		mentions(t, err, `header "bad"`)
	}
}

func TestAContextAbandonsACall(t *testing.T) {
	client, queue := setUp(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := client.Lease(ctx, queue, ackgate.LeaseOptions{Wait: time.Minute})
	failsWith(t, err, context.DeadlineExceeded)
}

func TestAPublishThatReachesNoGatewayGivesTheIDsToSendAgain(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	client, err := ackgate.Connect(silent.Addr().String(), ackgate.WithTimeout(200*time.Millisecond))
	check(t, err)
	defer client.Close()

	_, err = client.PublishBatch(t.Context(), []ackgate.Publication{{MessageID: "mine"}, {}})

	failure, ok := errors.AsType[*ackgate.PublishError](err)
	if !ok {
		t.Fatalf("got %v", err)
	}
	mine, madeUp := failure.Results[0], failure.Results[1]
	equal(t, []any{mine.MessageID, mine.Outcome}, []any{"mine", ackgate.PublishUnknown})
	equal(t, []any{len(madeUp.MessageID), madeUp.Outcome}, []any{36, ackgate.PublishUnknown})
}
