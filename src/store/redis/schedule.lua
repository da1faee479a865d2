-- The rules of lease/timers/schedule.rs, for a batch. Records are a stored format: see docs/formats.md.
-- KEYS are the index of pending messages, and then one record for each op. ARGV has the two times for
-- which records are kept, and then for each op its action, name, version and time in milliseconds.
-- The result has one number for each op.

local RECORD, FORMAT = '>BI7I7BBI6', 1
local CANCELLED, TOO_LATE, NOT_FOUND = 1, 2, 3
local INDEX_KEPT = 400 * 24 * 3600 * 1000
local call, index, kept, fired_kept = redis.call, KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2])
local clock = call('TIME')
local now, micros = clock[1] * 1000 + math.floor(clock[2] / 1000), clock[1] * 1000000 + clock[2]

local function whole(number) return string.format('%.0f', number) end

local function apply(key, action, name, asked, asked_due)
  local record = call('GET', key)
  local version, fired, cancelled, replaced, due, _ = 0, 0, 0, 0, 0
  if record then _, version, fired, cancelled, replaced, due = struct.unpack(RECORD, record) end
  local next_version = math.max(micros, version + 1)
  if action == 'V' then return next_version end

  local reply, expires
  if action == 'X' then -- cancel
    if version == 0 then return NOT_FOUND end
    if version == fired then return TOO_LATE end
    if cancelled == 0 then expires = now + kept end
    reply, version, cancelled = CANCELLED, next_version, 1
  else -- R records, C checks, and F checks and fires
    if asked > version then
      if version ~= fired then replaced = 1 end
      version, due, cancelled, expires = asked, asked_due, 0, math.max(asked_due, now) + kept
    end
    local fires = action == 'F' and asked == version and version ~= fired and cancelled == 0
    if fires then fired, expires = asked, now + kept end
    if action ~= 'R' and (fires or cancelled == 1) and replaced == 0 then expires = now + fired_kept end
    reply = (asked == fired or (asked == version and cancelled == 0)) and 1 or 0
    if not expires then return reply end
  end

  local value = struct.pack(RECORD, FORMAT, version, fired, cancelled, replaced, due)
  if expires then call('SET', key, value, 'PXAT', whole(expires)) else call('SET', key, value, 'KEEPTTL') end
  if version ~= fired and cancelled == 0 then call('ZADD', index, whole(due), name) else call('ZREM', index, name) end
  return reply
end

local replies = {}
for op = 1, #KEYS - 1 do
  local at = 4 * op - 1
  replies[op] = apply(KEYS[op + 1], ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3]))
end
-- An entry outlasts its record only if its message was deleted at the broker.
call('ZREMRANGEBYSCORE', index, '-inf', whole(now - kept))
call('PEXPIRE', index, INDEX_KEPT)
return replies
