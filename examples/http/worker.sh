#!/bin/sh
set -eu

# The body is on standard input. An exit code other than 0 retries the message.
handle() {
  id=$(sed -n 's/^{ *"id": *\([0-9][0-9]*\).*/\1/p')
  [ -n "$id" ] && echo "fulfilled $id"
}

# Tries again while the gateway is away or busy. Any other error ends the worker.
call() {
  while :; do
    reply=$(curl -sS --max-time 60 -H "Authorization: Bearer ${ACKGATE_TOKEN:-}" \
      --json "{\"queue\": \"orders\", $2}" \
      "${ACKGATE_URL:-http://localhost:50051}/ackgate.v1.GatewayService/$1") || reply=
    case $reply in
      '{"code":"unavailable"'* | '{"code":"resource_exhausted"'* | *'"outcome":"OUTCOME_UNAVAILABLE"'*) ;;
      '{"code":'*) echo "$reply" >&2 && exit 1 ;;
      '{'*) return ;;
    esac
    sleep 1
  done
}

# A quote inside a JSON string is escaped, so no message can imitate a field.
field() { printf '%s\n' "$reply" | sed -n "s/.*[{,]\"$1\":\"\([^\"]*\)\".*/\1/p"; }

while :; do
  call Lease '"wait": "20s"'
  lease=$(field leaseId)
  [ -n "$lease" ] || continue
  if field body | base64 -d | handle; then
    call Ack "\"leaseIds\": [\"$lease\"]"
  else
    call Nack "\"leaseIds\": [\"$lease\"], \"reason\": \"exit code $?\""
  fi
done
