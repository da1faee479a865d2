// The messages of admin.proto, as the gateway's JSON has them.

interface Status {
  replicas: { name: string; broker_fault: string; store_fault: string }[];
  unanswered: { replica: string; reason: string }[];
  queues: Queue[];
}

interface Queue {
  queue: string;
  paused: boolean;
  stall: string;
  ready: number | null;
  dead_lettered: number | null;
  held: number;
  oldest_lease_seconds: number;
  rates: { delivered: number; acked: number; retried: number; dead_lettered: number };
  consumers: Consumer[];
  consumer_count: number;
  order: Order | null;
  unpublished_follow_ups: number;
  limits: Limits | null;
  fair: Fair | null;
}

interface Limits {
  held_by: string;
  settings: string;
  in_flight: number | null;
  breaker: string;
  breaker_open_seconds: number;
}

interface Fair {
  set_aside: number;
  tenants: { key: string; waiting: number; in_flight: number }[];
}

interface Order {
  reader: string;
  waiting: number;
  look_ahead: number;
  blocked_keys: BlockedKey[];
  blocked_key_count: number;
  warning: string;
  unordered: number;
}

interface BlockedKey {
  order_key: string;
  waiting: number;
  reason: string;
  message_id: string;
  attempt: number;
  last_failure: string;
}

interface Consumer {
  client: string;
  replica: string;
  stream: boolean;
  prefetch: number;
  held: number;
  paused: boolean;
  state: string;
  detail: string;
}

interface Lease {
  lease_id: string;
  queue: string;
  message_id: string;
  attempt: number;
  client: string;
  held_seconds: number;
  detached: boolean;
}

interface ScheduledList {
  messages: Scheduled[];
  count: number;
  incomplete: boolean;
}

interface Scheduled {
  exchange: string;
  routing_key: string;
  message_id: string;
  due_at: number;
}

interface Filter {
  queue: string;
  text?: string;
  reason?: string;
  id?: string;
  body_digest?: string;
  limit?: number;
}

interface Letter {
  id: string;
  body_digest: string;
  reason: string;
  last_failure: string;
  attempts: number;
  dead_at: number;
  message: { body?: string; body_base64?: string } | null;
}

interface LetterPage {
  letters: Letter[];
  total: number;
  scanned: number;
  matched: number;
  already_done: number;
}

/** A queue as it was at one moment, in milliseconds. */
type Sample = Omit<Queue, "consumers" | "order" | "fair"> & { at: number };
