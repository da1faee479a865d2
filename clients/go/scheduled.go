package ackgate

import (
	"context"
	"fmt"
	"slices"

	pb "ackgate/gen/ackgate/v1"
)

const maxCancelIDs = 10_000

// A CancelOutcome says what became of a scheduled message that was to be cancelled.
type CancelOutcome string

const (
	// CancelCancelled means that it will never be published.
	CancelCancelled CancelOutcome = "cancelled"
	// CancelTooLate means that it has been published, or is being published.
	CancelTooLate CancelOutcome = "too_late"
	// CancelNotFound means that no such message is known on this exchange and routing key.
	CancelNotFound CancelOutcome = "not_found"
)

var cancelOutcomes = map[pb.CancelOutcome]CancelOutcome{
	pb.CancelOutcome_CANCEL_OUTCOME_CANCELLED: CancelCancelled,
	pb.CancelOutcome_CANCEL_OUTCOME_TOO_LATE:  CancelTooLate,
	pb.CancelOutcome_CANCEL_OUTCOME_NOT_FOUND: CancelNotFound,
}

// A CancelOption changes a default of one call.
type CancelOption func(*cancelSettings)

type cancelSettings struct{ exchange string }

func newCancelSettings(options []CancelOption) (settings cancelSettings) {
	for _, option := range options {
		option(&settings)
	}
	return settings
}

// WithExchange names the exchange that the messages were published to, if it was not the default one.
func WithExchange(exchange string) CancelOption {
	return func(s *cancelSettings) { s.exchange = exchange }
}

// CancelScheduled cancels a message that was published with Delay or DeliverAt. It is safe to repeat.
func (c *Client) CancelScheduled(ctx context.Context, routingKey, messageID string, options ...CancelOption) (CancelOutcome, error) {
	outcomes, err := c.CancelScheduledBatch(ctx, routingKey, []string{messageID}, options...)
	if err != nil {
		return "", err
	}
	return outcomes[0], nil
}

// CancelScheduledBatch is [Client.CancelScheduled] for any number of IDs. It returns an outcome for each.
func (c *Client) CancelScheduledBatch(ctx context.Context, routingKey string, messageIDs []string, options ...CancelOption) ([]CancelOutcome, error) {
	settings := newCancelSettings(options)
	outcomes := make([]CancelOutcome, 0, len(messageIDs))
	for ids := range slices.Chunk(messageIDs, maxCancelIDs) {
		request := &pb.CancelScheduledRequest{Exchange: settings.exchange, RoutingKey: routingKey, MessageIds: ids}
		var response *pb.CancelScheduledResponse
		err := c.call(ctx, request, 0, func(ctx context.Context, gateway *endpoint) (err error) {
			response, err = gateway.CancelScheduled(ctx, request)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("cancelling scheduled messages: %w", err)
		}
		for _, result := range response.Results {
			if outcome, known := cancelOutcomes[result.Outcome]; known {
				outcomes = append(outcomes, outcome)
			}
		}
	}
	if len(outcomes) != len(messageIDs) {
		return nil, fmt.Errorf("cancelling scheduled messages: %d of %d have an outcome that this library knows", len(outcomes), len(messageIDs))
	}
	return outcomes, nil
}
