package ackgate

import (
	"slices"
	"strings"
	"testing"
	"time"

	pb "ackgate/gen/ackgate/v1"
)

func TestBackoffPausesOnlyAfterEveryAddressAndDoublesToItsLimit(t *testing.T) {
	b := backoff{addresses: 2, longest: time.Second}
	for round, most := 0, firstPause; round < 100; round, most = round+1, min(2*most, time.Second) {
		if first, second := b.next(false), b.next(false); first != 0 || second < most/2 || second > most {
			t.Fatalf("round %d paused for %v and %v", round, first, second)
		}
	}
}

func TestAPublishCallIsBoundedInCountAndBytes(t *testing.T) {
	for size, want := range map[int]int{0: 1000, 6 << 20: 2, 20 << 20: 1} {
		one := []*pb.Publication{{Message: &pb.AmqpMessage{Body: make([]byte, size)}}}
		if got := chunkLength(slices.Repeat(one, 1500)); got != want {
			t.Errorf("%d messages of %d bytes go in a call, not %d", got, size, want)
		}
	}
}

func TestSettlementsGoInTheFewestRequests(t *testing.T) {
	var leases []*lease
	for verdict, count := range map[Verdict]int{
		{Action: ActionAck}:                maxLeases + 1,
		{Action: ActionRetry, Reason: "a"}: 2,
		{Action: ActionRetry, Reason: "b"}: 3,
	} {
		for range count {
			l := new(Message).held()
			l.settle(verdict, nil)
			leases = append(leases, l)
		}
	}
	var sizes []int
	for _, request := range settlements("orders", leases) {
		sizes = append(sizes, len(request.leases))
	}
	if slices.Sort(sizes); !slices.Equal(sizes, []int{1, 2, 3, maxLeases}) {
		t.Errorf("the requests have %v leases", sizes)
	}
}

func TestJSONThatCannotBeTheBodyIsAnError(t *testing.T) {
	for words, p := range map[string]Publication{
		"not both":         {Body: []byte("{}"), JSON: 1},
		"unsupported type": {JSON: make(chan int)},
	} {
		if _, err := p.encode(); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, not %q", err, words)
		}
	}
}
