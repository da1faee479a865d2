package ackgate

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "ackgate/gen/ackgate/v1"
)

const maxLeases = 10_000

var nackActions = map[Action]pb.NackAction{
	ActionRetry:   pb.NackAction_NACK_ACTION_RETRY,
	ActionReject:  pb.NackAction_NACK_ACTION_REJECT,
	ActionRequeue: pb.NackAction_NACK_ACTION_REQUEUE,
	ActionDiscard: pb.NackAction_NACK_ACTION_DISCARD,
	ActionSnooze:  pb.NackAction_NACK_ACTION_SNOOZE,
}

// A request is an Ack, Nack or Extend, for a stream or a unary call.
type request struct {
	leases []*lease
	proto  *pb.ConsumeRequest
	madeAt time.Time
	// saved, for a checkpoint on a stream, gets the answer.
	saved chan Outcome
}

// results come in the order of a request's leases. One that is missing counts as UNAVAILABLE.
type results []*pb.LeaseResult

// outcome treats a value that only a newer gateway knows as unavailable, so that it is retried.
func (r results) outcome(i int) Outcome {
	if i >= len(r) {
		return OutcomeUnavailable
	}
	switch r[i].Outcome {
	case pb.Outcome_OUTCOME_OK:
		return OutcomeOK
	case pb.Outcome_OUTCOME_LATE:
		return OutcomeLate
	case pb.Outcome_OUTCOME_GONE:
		return OutcomeGone
	case pb.Outcome_OUTCOME_INVALID:
		return OutcomeInvalid
	default:
		return OutcomeUnavailable
	}
}

func (r request) extends() bool { return r.proto.GetExtend() != nil }

func (r request) call(ctx context.Context, gateway pb.GatewayServiceClient) (results, error) {
	switch kind := r.proto.Kind.(type) {
	case *pb.ConsumeRequest_Ack:
		response, err := gateway.Ack(ctx, kind.Ack)
		return response.GetResults(), err
	case *pb.ConsumeRequest_Nack:
		response, err := gateway.Nack(ctx, kind.Nack)
		return response.GetResults(), err
	default:
		response, err := gateway.Extend(ctx, r.proto.GetExtend())
		return response.GetResults(), err
	}
}

func split(leases []*lease, build func(ids []string) *pb.ConsumeRequest) (requests []request) {
	for part := range slices.Chunk(leases, maxLeases) {
		ids := make([]string, len(part))
		for i, l := range part {
			ids[i] = l.id
		}
		requests = append(requests, request{leases: part, proto: build(ids), madeAt: time.Now()})
	}
	return requests
}

func extensions(queue string, leases []*lease, duration time.Duration) []request {
	return split(leases, func(ids []string) *pb.ConsumeRequest {
		extend := &pb.ExtendRequest{Queue: queue, LeaseIds: ids, LeaseDuration: unlessZero(duration)}
		return &pb.ConsumeRequest{Kind: &pb.ConsumeRequest_Extend{Extend: extend}}
	})
}

func saveRequest(queue string, l *lease, checkpoint []byte) request {
	save := extensions(queue, []*lease{l}, 0)[0]
	save.proto.GetExtend().Checkpoint = checkpoint
	return save
}

// settlements returns the fewest requests that carry these leases' verdicts. A lease with follow-ups
// or a checkpoint has a request of its own.
func settlements(queue string, leases []*lease) (requests []request) {
	groups := map[Verdict][]*lease{}
	for _, l := range leases {
		settlement := l.settlement.Load()
		verdict := settlement.sent()
		if followUps := l.followUps(); followUps != nil || settlement.checkpoint != nil {
			proto := settleProto(queue, []string{l.id}, verdict, followUps, settlement.checkpoint)
			requests = append(requests, request{leases: []*lease{l}, proto: proto})
		} else {
			groups[verdict] = append(groups[verdict], l)
		}
	}
	for verdict, group := range groups {
		requests = append(requests, split(group, func(ids []string) *pb.ConsumeRequest {
			return settleProto(queue, ids, verdict, nil, nil)
		})...)
	}
	return requests
}

func settleProto(queue string, ids []string, verdict Verdict, followUps []*pb.Publication, checkpoint []byte) *pb.ConsumeRequest {
	if verdict.Action == ActionAck {
		return &pb.ConsumeRequest{Kind: &pb.ConsumeRequest_Ack{Ack: &pb.AckRequest{Queue: queue, LeaseIds: ids, Publications: followUps}}}
	}
	nack := &pb.NackRequest{Queue: queue, LeaseIds: ids, Action: nackActions[verdict.Action], Reason: verdict.Reason, Checkpoint: checkpoint}
	if verdict.Delay != 0 || verdict.Action == ActionSnooze {
		nack.Delay = durationpb.New(verdict.Delay)
	}
	return &pb.ConsumeRequest{Kind: &pb.ConsumeRequest_Nack{Nack: nack}}
}

func unlessZero(duration time.Duration) *durationpb.Duration {
	if duration == 0 {
		return nil
	}
	return durationpb.New(duration)
}

func retryPolicy(maxAttempts int, delays []time.Duration) *pb.RetryPolicy {
	policy := &pb.RetryPolicy{MaxAttempts: uint32(maxAttempts)}
	for _, delay := range delays {
		policy.Delays = append(policy.Delays, durationpb.New(delay))
	}
	return policy
}
