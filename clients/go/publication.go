package ackgate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "ackgate/gen/ackgate/v1"
)

const maxSchedule = 366 * 24 * time.Hour

// A Publication is a message's content and address. An empty string is an absent property.
type Publication struct {
	// Exchange is empty for the default exchange, where the routing key is a queue's name. A
	// received message has the address that it was first published to, also on a retry.
	Exchange   string
	RoutingKey string
	Body       []byte
	// JSON, unless it is nil, is marshalled to make the body, and ContentType then defaults to
	// application/json. Set it or Body, not both. To read a received body, call [Message.JSON].
	JSON any
	// MessageID is the default de-duplication key. If it is empty, publishing makes up a UUID. Set
	// it if your own code may publish the message again.
	MessageID       string
	Headers         Headers
	CorrelationID   string
	ContentType     string
	ContentEncoding string
	Type            string
	ReplyTo         string
	AppID           string
	UserID          string
	Priority        *uint8
	// Timestamp is carried in whole seconds. Zero: absent.
	Timestamp time.Time
	// TTL is how long the message may wait in a queue. Nil: for ever.
	TTL *time.Duration
	// Transient lets the broker lose the message in a restart.
	Transient bool
	// Delay or DeliverAt, unless it is zero, schedules the message up to 366 days ahead. That replaces
	// a scheduled message with the same address and MessageID. A DeliverAt in the past means now.
	Delay     time.Duration
	DeliverAt time.Time
}

// marshalJSON turns JSON, if it is set, into Body and ContentType.
func (p *Publication) marshalJSON() (err error) {
	if p.JSON == nil {
		return nil
	}
	if len(p.Body) > 0 {
		return errors.New("set either Body or JSON, not both")
	}
	p.Body, err = json.Marshal(p.JSON)
	p.JSON, p.ContentType = nil, cmp.Or(p.ContentType, "application/json")
	return err
}

// encode takes a copy, so that the caller's publication is not changed.
func (p Publication) encode() (*pb.Publication, error) {
	if err := p.marshalJSON(); err != nil {
		return nil, err
	}
	for _, text := range []string{
		p.Exchange, p.RoutingKey, p.MessageID, p.CorrelationID, p.ContentType, p.ContentEncoding,
		p.Type, p.ReplyTo, p.AppID, p.UserID,
	} {
		if !utf8.ValidString(text) {
			return nil, fmt.Errorf("%q is not UTF-8", text)
		}
	}
	headers, err := encodeHeaders(p.Headers)
	if err != nil {
		return nil, err
	}
	message := &pb.AmqpMessage{
		Body:            p.Body,
		MessageId:       p.MessageID,
		Headers:         headers,
		CorrelationId:   p.CorrelationID,
		ContentType:     p.ContentType,
		ContentEncoding: p.ContentEncoding,
		Type:            p.Type,
		ReplyTo:         p.ReplyTo,
		AppId:           p.AppID,
		UserId:          p.UserID,
		Transient:       p.Transient,
	}
	if p.Priority != nil {
		message.Priority = new(uint32(*p.Priority))
	}
	if !p.Timestamp.IsZero() {
		if p.Timestamp.Unix() < 0 {
			return nil, errors.New("the timestamp cannot be before 1970")
		}
		message.Timestamp = new(uint64(p.Timestamp.Unix()))
	}
	if p.TTL != nil {
		message.Ttl = durationpb.New(*p.TTL)
	}
	encoded := &pb.Publication{Exchange: p.Exchange, RoutingKey: p.RoutingKey, Message: message, Delay: unlessZero(p.Delay)}
	switch {
	case p.Delay < 0 || p.Delay > maxSchedule:
		return nil, fmt.Errorf("the delay must be from 0 to 366 days, not %v", p.Delay)
	case p.DeliverAt.IsZero():
	case p.Delay != 0:
		return nil, errors.New("set either Delay or DeliverAt, not both")
	default:
		encoded.DeliverAt = timestamppb.New(p.DeliverAt)
	}
	return encoded, nil
}

// decodeSent undoes encode, for the test helpers. The result shares no memory with sent.
func decodeSent(sent *pb.Publication) Publication {
	p := decodePublication(&pb.Delivery{Exchange: sent.Exchange, RoutingKey: sent.RoutingKey, Message: proto.CloneOf(sent.Message)})
	p.Delay = sent.Delay.AsDuration()
	if sent.DeliverAt != nil {
		p.DeliverAt = sent.DeliverAt.AsTime()
	}
	return p
}

func decodePublication(delivery *pb.Delivery) Publication {
	message := delivery.GetMessage()
	if message == nil {
		message = new(pb.AmqpMessage)
	}
	p := Publication{
		Exchange:        delivery.Exchange,
		RoutingKey:      delivery.RoutingKey,
		Body:            message.Body,
		MessageID:       message.MessageId,
		Headers:         decodeHeaders(message.Headers),
		CorrelationID:   message.CorrelationId,
		ContentType:     message.ContentType,
		ContentEncoding: message.ContentEncoding,
		Type:            message.Type,
		ReplyTo:         message.ReplyTo,
		AppID:           message.AppId,
		UserID:          message.UserId,
		Transient:       message.Transient,
	}
	if message.Priority != nil {
		p.Priority = new(uint8(*message.Priority))
	}
	if message.Timestamp != nil {
		p.Timestamp = time.Unix(int64(*message.Timestamp), 0).UTC()
	}
	if message.Ttl != nil {
		p.TTL = new(message.Ttl.AsDuration())
	}
	return p
}
