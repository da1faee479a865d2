// The JSON forms of the conformance suite's driver protocol.
import { Decimal, type Headers, type HeaderValue, type Message, type Publication } from "ackgate";

type Tagged = null | {
  string?: string;
  bytes?: string;
  int?: string;
  double?: number;
  bool?: boolean;
  timestamp?: string;
  decimal?: string;
  list?: Tagged[];
  table?: Table;
};
type Table = Record<string, Tagged>;

interface Outgoing {
  body?: string;
  json?: unknown;
  exchange?: string;
  routing_key?: string;
  message_id?: string;
  correlation_id?: string;
  content_type?: string;
  content_encoding?: string;
  type?: string;
  reply_to?: string;
  app_id?: string;
  user_id?: string;
  priority?: number;
  timestamp?: number;
  ttl?: number;
  transient?: boolean;
  headers?: Table;
  delay?: number;
  deliver_at?: number;
}

export interface Command {
  id: number;
  op: string;
  addresses: string[];
  token?: string;
  timeout?: number;
  tls?: { ca_file?: string; cert_file?: string; key_file?: string };
  queue: string;
  mode?: "handler" | "batch" | "manual";
  auto?: boolean;
  concurrency?: number;
  batch_size?: number;
  batch_wait?: number;
  split_failed_batch?: boolean;
  lease_duration?: number;
  linger?: number;
  max_attempts?: number;
  retry_delays?: number[];
  wait_for_queue?: boolean;
  stop_timeout?: number;
  lease_id: string;
  action: "ack" | "retry" | "snooze" | "reject" | "requeue" | "discard" | "fail";
  reason?: string;
  delay?: number;
  checkpoint?: string;
  exchange?: string;
  routing_key: string;
  message_ids: string[];
  max_messages?: number;
  wait?: number;
  messages: Outgoing[];
  allow_unroutable?: boolean;
  ordered?: boolean;
  arguments?: Table;
  bindings?: { exchange: string; exchange_type?: string; routing_key?: string }[];
}

export const ms = (seconds?: number) => (seconds === undefined ? undefined : seconds * 1000);

function mapValues<From, To>(object: Record<string, From>, convert: (value: From) => To) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, convert(value)]));
}

export const toHeaders = (table: Table = {}): Headers => mapValues(table, untag);

function untag(tagged: Tagged): HeaderValue {
  if (tagged === null) return null;
  if (tagged.bytes !== undefined) return Buffer.from(tagged.bytes, "base64");
  if (tagged.int !== undefined) return BigInt(tagged.int);
  if (tagged.timestamp !== undefined) return new Date(Number(tagged.timestamp) * 1000);
  if (tagged.decimal !== undefined) return new Decimal(tagged.decimal);
  return (
    tagged.string ??
    tagged.double ??
    tagged.bool ??
    tagged.list?.map(untag) ??
    toHeaders(tagged.table)
  );
}

function tag(value: HeaderValue = null): Tagged {
  if (value === null) return null;
  if (typeof value === "string") return { string: value };
  if (typeof value === "boolean") return { bool: value };
  if (typeof value === "bigint") return { int: String(value) };
  if (typeof value === "number")
    return Number.isSafeInteger(value) ? { int: String(value) } : { double: value };
  if (value instanceof Uint8Array) return { bytes: Buffer.from(value).toString("base64") };
  if (value instanceof Date) return { timestamp: String(value.getTime() / 1000) };
  if (value instanceof Decimal) return { decimal: value.text };
  if (Array.isArray(value)) return { list: value.map(tag) };
  return { table: mapValues(value, tag) };
}

export function toPublication(message: Outgoing): Publication {
  return {
    body: message.body === undefined ? undefined : Buffer.from(message.body, "base64"),
    json: message.json,
    exchange: message.exchange,
    routingKey: message.routing_key,
    messageId: message.message_id,
    correlationId: message.correlation_id,
    contentType: message.content_type,
    contentEncoding: message.content_encoding,
    type: message.type,
    replyTo: message.reply_to,
    appId: message.app_id,
    userId: message.user_id,
    priority: message.priority,
    timestamp: message.timestamp,
    ttlMs: ms(message.ttl),
    transient: message.transient,
    headers: toHeaders(message.headers),
    delayMs: ms(message.delay),
    deliverAt:
      message.deliver_at === undefined ? undefined : new Date(Math.ceil(message.deliver_at * 1000)),
  };
}

export function describe(message: Message): object {
  return {
    body: message.body.toString("base64"),
    exchange: message.exchange,
    routing_key: message.routingKey,
    message_id: message.messageId,
    correlation_id: message.correlationId,
    content_type: message.contentType,
    content_encoding: message.contentEncoding,
    type: message.type,
    reply_to: message.replyTo,
    app_id: message.appId,
    user_id: message.userId,
    priority: message.priority,
    timestamp: message.timestamp === undefined ? undefined : Number(message.timestamp),
    ttl: message.ttlMs && message.ttlMs / 1000,
    transient: message.transient,
    headers: mapValues(message.headers, tag),
    lease_id: message.leaseId,
    queue: message.queue,
    attempt: message.attempt,
    redelivered: message.redelivered,
    last_failure: message.lastFailure,
    dedup_key: message.dedupKey,
    order_key: message.orderKey,
    checkpoint: message.checkpoint.toString("base64") || undefined,
    fence: message.fence,
    json: message.contentType === "application/json" ? message.json() : undefined,
  };
}
