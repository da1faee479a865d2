package ackgate

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"
	"unicode/utf8"

	pb "ackgate/gen/ackgate/v1"
)

// Headers is an AMQP table. A received value is nil, string, []byte, int64, float64, bool,
// time.Time, [Decimal], []any or Headers; or uint64, for a timestamp after the year 9999.
//
// To be sent, a value may also be any other integer, float, slice or map with string keys.
type Headers = map[string]any

// A Decimal is an AMQP decimal, written out, such as "12.50".
type Decimal string

const (
	lastSecondOf9999 = 253402300799
	// The gateway's own limit, which also stops a cycle.
	deepestHeader = 30
)

func decodeHeaders(fields map[string]*pb.HeaderValue) Headers {
	headers := make(Headers, len(fields))
	for name, value := range fields {
		headers[name] = decodeHeader(value)
	}
	return headers
}

func decodeHeader(value *pb.HeaderValue) any {
	switch kind := value.GetKind().(type) {
	case *pb.HeaderValue_StringValue:
		return kind.StringValue
	case *pb.HeaderValue_BytesValue:
		return kind.BytesValue
	case *pb.HeaderValue_IntValue:
		return kind.IntValue
	case *pb.HeaderValue_DoubleValue:
		return kind.DoubleValue
	case *pb.HeaderValue_BoolValue:
		return kind.BoolValue
	case *pb.HeaderValue_TimestampValue:
		if kind.TimestampValue > lastSecondOf9999 {
			return kind.TimestampValue
		}
		return time.Unix(int64(kind.TimestampValue), 0).UTC()
	case *pb.HeaderValue_DecimalValue:
		return Decimal(kind.DecimalValue)
	case *pb.HeaderValue_ListValue:
		list := make([]any, len(kind.ListValue.GetValues()))
		for i, item := range kind.ListValue.GetValues() {
			list[i] = decodeHeader(item)
		}
		return list
	case *pb.HeaderValue_TableValue:
		return decodeHeaders(kind.TableValue.GetFields())
	default:
		return nil
	}
}

func encodeHeaders(headers Headers) (map[string]*pb.HeaderValue, error) {
	return encodeTable(reflect.ValueOf(headers), 0)
}

func encodeTable(table reflect.Value, depth int) (map[string]*pb.HeaderValue, error) {
	fields := make(map[string]*pb.HeaderValue, table.Len())
	for name, item := range table.Seq2() {
		value, err := encodeHeader(item.Interface(), depth)
		if !utf8.ValidString(name.String()) {
			err = errors.New("the name is not UTF-8")
		}
		if err != nil {
			return nil, fmt.Errorf("header %q: %w", name.String(), err)
		}
		fields[name.String()] = value
	}
	return fields, nil
}

func encodeHeader(native any, depth int) (*pb.HeaderValue, error) {
	if depth > deepestHeader {
		return nil, fmt.Errorf("nested more than %d deep", deepestHeader)
	}
	var header pb.HeaderValue
	switch native := native.(type) {
	case nil:
	case Decimal:
		header.Kind = &pb.HeaderValue_DecimalValue{DecimalValue: string(native)}
	case time.Time:
		if native.Unix() < 0 {
			return nil, errors.New("a timestamp cannot be before 1970")
		}
		header.Kind = &pb.HeaderValue_TimestampValue{TimestampValue: uint64(native.Unix())}
	default:
		return encodeByKind(reflect.ValueOf(native), depth)
	}
	return &header, nil
}

func encodeByKind(value reflect.Value, depth int) (*pb.HeaderValue, error) {
	var header pb.HeaderValue
	switch kind := value.Kind(); {
	case kind == reflect.String && utf8.ValidString(value.String()):
		header.Kind = &pb.HeaderValue_StringValue{StringValue: value.String()}
	case kind == reflect.String:
		header.Kind = &pb.HeaderValue_BytesValue{BytesValue: []byte(value.String())}
	case kind == reflect.Bool:
		header.Kind = &pb.HeaderValue_BoolValue{BoolValue: value.Bool()}
	case value.CanInt():
		header.Kind = &pb.HeaderValue_IntValue{IntValue: value.Int()}
	case value.CanUint():
		if value.Uint() > math.MaxInt64 {
			return nil, errors.New("the value does not fit a signed 64-bit integer")
		}
		header.Kind = &pb.HeaderValue_IntValue{IntValue: int64(value.Uint())}
	case value.CanFloat():
		header.Kind = &pb.HeaderValue_DoubleValue{DoubleValue: value.Float()}
	case kind == reflect.Slice && value.Type().Elem().Kind() == reflect.Uint8:
		header.Kind = &pb.HeaderValue_BytesValue{BytesValue: value.Bytes()}
	case kind == reflect.Slice:
		var list pb.HeaderList
		for _, item := range value.Seq2() {
			encoded, err := encodeHeader(item.Interface(), depth+1)
			if err != nil {
				return nil, err
			}
			list.Values = append(list.Values, encoded)
		}
		header.Kind = &pb.HeaderValue_ListValue{ListValue: &list}
	case kind == reflect.Map && value.Type().Key().Kind() == reflect.String:
		fields, err := encodeTable(value, depth+1)
		if err != nil {
			return nil, err
		}
		header.Kind = &pb.HeaderValue_TableValue{TableValue: &pb.HeaderTable{Fields: fields}}
	default:
		return nil, fmt.Errorf("AMQP has no type for %s", value.Type())
	}
	return &header, nil
}
