package main

import (
	"encoding/json"
	"fmt"
	"time"

	"ackgate"
)

type seconds float64

func (s seconds) duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

type command struct {
	ID        int
	Op        string
	Addresses []string
	Token     string
	Timeout   seconds
	TLS       *struct {
		CAFile   string `json:"ca_file"`
		CertFile string `json:"cert_file"`
		KeyFile  string `json:"key_file"`
	}
	Queue            string
	Mode             string
	Auto             bool
	Concurrency      *int
	BatchSize        *int    `json:"batch_size"`
	BatchWait        seconds `json:"batch_wait"`
	SplitFailedBatch bool    `json:"split_failed_batch"`
	LeaseDuration    seconds `json:"lease_duration"`
	Linger           *seconds
	MaxAttempts      int       `json:"max_attempts"`
	RetryDelays      []seconds `json:"retry_delays"`
	WaitForQueue     bool      `json:"wait_for_queue"`
	StopTimeout      *seconds  `json:"stop_timeout"`
	LeaseID          string    `json:"lease_id"`
	Action           ackgate.Action
	Reason           string
	Delay            seconds
	Checkpoint       []byte
	Exchange         string
	RoutingKey       string   `json:"routing_key"`
	MessageIDs       []string `json:"message_ids"`
	MaxMessages      int      `json:"max_messages"`
	Wait             seconds
	Messages         []message
	AllowUnroutable  bool `json:"allow_unroutable"`
	Ordered          bool
	Arguments        table
	Bindings         []struct {
		Exchange     string
		ExchangeType string `json:"exchange_type"`
		RoutingKey   string `json:"routing_key"`
	}
}

func (c command) retryDelays() []time.Duration {
	var delays []time.Duration
	for _, delay := range c.RetryDelays {
		delays = append(delays, delay.duration())
	}
	return delays
}

type message struct {
	Body            []byte   `json:"body,omitempty"`
	Exchange        string   `json:"exchange"`
	RoutingKey      string   `json:"routing_key"`
	MessageID       string   `json:"message_id"`
	CorrelationID   string   `json:"correlation_id"`
	ContentType     string   `json:"content_type"`
	ContentEncoding string   `json:"content_encoding"`
	Type            string   `json:"type"`
	ReplyTo         string   `json:"reply_to"`
	AppID           string   `json:"app_id"`
	UserID          string   `json:"user_id"`
	Priority        *uint8   `json:"priority,omitempty"`
	Timestamp       *int64   `json:"timestamp,omitempty"`
	TTL             *seconds `json:"ttl,omitempty"`
	Transient       bool     `json:"transient"`
	Headers         table    `json:"headers"`
	Delay           seconds  `json:"delay,omitempty"`
	DeliverAt       seconds  `json:"deliver_at,omitempty"`

	LeaseID     string          `json:"lease_id"`
	Queue       string          `json:"queue"`
	Attempt     int             `json:"attempt"`
	Redelivered bool            `json:"redelivered"`
	LastFailure string          `json:"last_failure"`
	DedupKey    string          `json:"dedup_key"`
	OrderKey    string          `json:"order_key"`
	Checkpoint  []byte          `json:"checkpoint,omitempty"`
	Fence       int64           `json:"fence"`
	JSON        json.RawMessage `json:"json,omitempty"`
}

func (m message) publication() ackgate.Publication {
	p := ackgate.Publication{
		Body: m.Body, Exchange: m.Exchange, RoutingKey: m.RoutingKey, MessageID: m.MessageID,
		CorrelationID: m.CorrelationID, ContentType: m.ContentType, ContentEncoding: m.ContentEncoding,
		Type: m.Type, ReplyTo: m.ReplyTo, AppID: m.AppID, UserID: m.UserID,
		Priority: m.Priority, Transient: m.Transient, Headers: m.Headers.native(), Delay: m.Delay.duration(),
	}
	if m.DeliverAt != 0 {
		p.DeliverAt = time.Unix(0, 0).Add(m.DeliverAt.duration())
	}
	if m.JSON != nil {
		p.JSON = m.JSON
	}
	if m.Timestamp != nil {
		p.Timestamp = time.Unix(*m.Timestamp, 0)
	}
	if m.TTL != nil {
		p.TTL = new(m.TTL.duration())
	}
	return p
}

func describe(m *ackgate.Message) message {
	out := message{
		Body: m.Body, Exchange: m.Exchange, RoutingKey: m.RoutingKey, MessageID: m.MessageID,
		CorrelationID: m.CorrelationID, ContentType: m.ContentType, ContentEncoding: m.ContentEncoding,
		Type: m.Type, ReplyTo: m.ReplyTo, AppID: m.AppID, UserID: m.UserID,
		Priority: m.Priority, Transient: m.Transient, Headers: tagAll(m.Headers),
		LeaseID: m.LeaseID, Queue: m.Queue, Attempt: m.Attempt, Redelivered: m.Redelivered,
		LastFailure: m.LastFailure, DedupKey: m.DedupKey, OrderKey: m.OrderKey,
		Checkpoint: m.Checkpoint, Fence: m.Fence,
	}
	if !m.Timestamp.IsZero() {
		out.Timestamp = new(m.Timestamp.Unix())
	}
	if m.TTL != nil {
		out.TTL = new(seconds(m.TTL.Seconds()))
	}
	if m.ContentType == "application/json" {
		must(m.JSON(&out.JSON))
	}
	return out
}

type table map[string]*tagged

type tagged struct {
	String    *string          `json:"string,omitempty"`
	Bytes     *[]byte          `json:"bytes,omitempty"`
	Int       *string          `json:"int,omitempty"`
	Double    *float64         `json:"double,omitempty"`
	Bool      *bool            `json:"bool,omitempty"`
	Timestamp *int64           `json:"timestamp,omitempty,string"`
	Decimal   *ackgate.Decimal `json:"decimal,omitempty"`
	List      *[]*tagged       `json:"list,omitempty"`
	Table     *table           `json:"table,omitempty"`
}

func (t table) native() ackgate.Headers {
	headers := ackgate.Headers{}
	for name, value := range t {
		headers[name] = value.native()
	}
	return headers
}

func (t *tagged) native() any {
	switch {
	case t == nil:
		return nil
	case t.String != nil:
		return *t.String
	case t.Bytes != nil:
		return *t.Bytes
	case t.Int != nil:
		value, err := json.Number(*t.Int).Int64()
		must(err)
		return value
	case t.Double != nil:
		return *t.Double
	case t.Bool != nil:
		return *t.Bool
	case t.Timestamp != nil:
		return time.Unix(*t.Timestamp, 0)
	case t.Decimal != nil:
		return *t.Decimal
	case t.List != nil:
		list := []any{}
		for _, item := range *t.List {
			list = append(list, item.native())
		}
		return list
	default:
		return t.Table.native()
	}
}

func tagAll(headers ackgate.Headers) table {
	tags := table{}
	for name, value := range headers {
		tags[name] = tag(value)
	}
	return tags
}

func tag(native any) *tagged {
	switch value := native.(type) {
	case nil:
		return nil
	case string:
		return &tagged{String: &value}
	case []byte:
		return &tagged{Bytes: new(append([]byte{}, value...))}
	case int64, uint64:
		return &tagged{Int: new(fmt.Sprint(value))}
	case float64:
		return &tagged{Double: &value}
	case bool:
		return &tagged{Bool: &value}
	case time.Time:
		return &tagged{Timestamp: new(value.Unix())}
	case ackgate.Decimal:
		return &tagged{Decimal: &value}
	case []any:
		list := []*tagged{}
		for _, item := range value {
			list = append(list, tag(item))
		}
		return &tagged{List: &list}
	default:
		return &tagged{Table: new(tagAll(value.(ackgate.Headers)))}
	}
}
