/** Reads what a handler threw. That may be any value, and even reading it may throw. */
import { inspect, types } from "node:util";
import { type Action, Nack, nack, type Settlement } from "./settlement.js";

const MAX_ERRORS_SEARCHED = 10_000;
const MAX_MEMBERS_DESCRIBED = 5;
const MAX_MEMBER_DEPTH = 4;
/** If a handler throws several of these in one group, the one that is first here wins. */
const SAFEST_FIRST: Action[] = ["retry", "snooze", "requeue", "reject", "discard"];

function tryRead<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

function isError(value: unknown): value is Error {
  // An error from another realm, as under Jest, is no instance of this one's Error.
  return types.isNativeError(value) || value instanceof Error;
}

function membersOf(error: unknown): unknown[] {
  const members = tryRead(() => {
    const { errors } = error as { errors?: unknown };
    return Array.isArray(errors) ? (errors as unknown[]).slice(0, MAX_ERRORS_SEARCHED) : [];
  });
  return members ?? [];
}

/** What the handler asked for, by this error or one that it wraps. */
export function chosenSettlement(error: unknown): Settlement | undefined {
  const chosen: Settlement[] = [];
  // A Set's loop also visits what is added meanwhile, and each value only once.
  const errors = new Set([error]);
  for (const each of errors) {
    const settlement = tryRead(() => each instanceof Nack && each.settlement);
    if (settlement) chosen.push(settlement);
    else if (errors.size < MAX_ERRORS_SEARCHED) {
      errors.add(tryRead(() => (each as Error).cause));
      for (const member of membersOf(each)) errors.add(member);
    }
  }
  return chosen.sort((a, b) => SAFEST_FIRST.indexOf(a.action) - SAFEST_FIRST.indexOf(b.action))[0];
}

export function failedAttempt(error: unknown): Settlement {
  return nack("retry", describe(error));
}

/** An error's text. For an AggregateError, the texts of its members are added. */
export function describe(error: unknown, depth = 0): string {
  const text = tryRead(() => {
    if (!isError(error)) return typeof error === "string" && error ? error : inspect(error);
    const own = String(tryRead(() => error.message) || error.name);
    if (error.name !== "AggregateError" || depth === MAX_MEMBER_DEPTH) return own;
    const members = membersOf(error).slice(0, MAX_MEMBERS_DESCRIBED);
    return `${own}: ${members.map((member) => describe(member, depth + 1)).join("; ")}`;
  });
  return text ?? "a value that cannot be printed";
}

export function stackOf(error: unknown): string | undefined {
  return tryRead(() => (isError(error) && error.stack ? String(error.stack) : undefined));
}
