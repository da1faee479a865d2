import { randomUUID } from "node:crypto";
import { checkMs } from "./checks.js";
import type * as pb from "./gen/ackgate/v1/gateway.js";
import { asBuffer, encodeHeaders, type Headers, toSeconds } from "./headers.js";
import { DAY_MS, toDuration } from "./time.js";

const MAX_SCHEDULE_MS = 366 * DAY_MS;

/** A message to publish. Give it either `body` or `json`. */
export interface Publication {
  /** Default: the default exchange, where the routing key is a queue's name. */
  exchange?: string;
  routingKey?: string;
  /** A string is sent as UTF-8. */
  body?: Uint8Array | string;
  /** Becomes the body, and makes `application/json` the default content type. */
  json?: unknown;
  /** Default: a random UUID. Set it if your own code may publish the message again. */
  messageId?: string;
  headers?: Headers;
  correlationId?: string;
  contentType?: string;
  contentEncoding?: string;
  type?: string;
  replyTo?: string;
  appId?: string;
  userId?: string;
  /** 0 to 255. */
  priority?: number;
  /** A date, or by convention seconds since 1970. */
  timestamp?: Date | number | bigint;
  /** How long it may wait in a queue. Default: for ever. */
  ttlMs?: number;
  /** True lets the broker lose it in a restart. */
  transient?: boolean;
  /** Schedules the message for this long from now, up to 366 days. */
  delayMs?: number;
  /** Schedules the message for this time, in place of `delayMs`. A time that has passed means now. */
  deliverAt?: Date;
}

/** @internal */
export type EncodedPublication = pb.Publication & { message: pb.AmqpMessage };

function encodeBody({ body, json }: Publication): Buffer {
  if (json !== undefined) {
    if (body !== undefined) throw new TypeError("give a message either body or json, not both");
    return Buffer.from(JSON.stringify(json));
  }
  if (body instanceof Uint8Array) return asBuffer(body);
  if (body === undefined || typeof body === "string") return Buffer.from(body ?? "");
  throw new TypeError("body must be a string or a Uint8Array; use json for other values");
}

function encodeTimestamp({ timestamp }: Publication): bigint | undefined {
  if (timestamp === undefined) return undefined;
  return timestamp instanceof Date ? toSeconds(timestamp) : BigInt(timestamp);
}

function encodeDelay({ delayMs, deliverAt }: Publication): pb.Publication["delay"] {
  if (delayMs === undefined) return undefined;
  if (deliverAt !== undefined)
    throw new TypeError("give a message either delayMs or deliverAt, not both");
  return toDuration(checkMs("delayMs", delayMs, 0, MAX_SCHEDULE_MS));
}

function encodeDeliverAt({ deliverAt }: Publication): Date | undefined {
  if (deliverAt === undefined) return undefined;
  const time = Number(deliverAt);
  if (time <= Date.now() + MAX_SCHEDULE_MS) return new Date(Math.max(time, 0));
  throw new RangeError("deliverAt must be a valid Date, at most 366 days ahead");
}

/** @internal */
export function encodePublication(
  publication: Publication,
  defaultId: () => string = randomUUID,
): EncodedPublication {
  const defaultType = publication.json === undefined ? "" : "application/json";
  return {
    exchange: publication.exchange ?? "",
    routingKey: publication.routingKey ?? "",
    delay: encodeDelay(publication),
    deliverAt: encodeDeliverAt(publication),
    message: {
      body: encodeBody(publication),
      messageId: String(publication.messageId ?? "") || defaultId(),
      headers: encodeHeaders(publication.headers),
      correlationId: publication.correlationId ?? "",
      contentType: publication.contentType ?? defaultType,
      contentEncoding: publication.contentEncoding ?? "",
      type: publication.type ?? "",
      replyTo: publication.replyTo ?? "",
      appId: publication.appId ?? "",
      userId: publication.userId ?? "",
      priority: publication.priority,
      timestamp: encodeTimestamp(publication),
      ttl: toDuration(publication.ttlMs),
      transient: publication.transient ?? false,
    },
  };
}
