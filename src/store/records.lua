-- The rules of lease/record.rs, for a batch. Records are a stored format: see docs/formats.md.
-- KEYS are the records. ARGV[1] has one packed op for each, and the result one packed reply.

local OP, REPLY = '>c1c8c8I6I6I6', '>c1I6'
local DONE, OPEN = '\1D', '\1O'
local CLAIM = '>c8I6I6I6I6I6'
local NOBODY = string.rep('\0', 8)
local MAX_NACK_BYTES = 256 * 8
local OK, LATE = struct.pack(REPLY, 'O', 0), struct.pack(REPLY, 'L', 0)
local BUSY, GONE = struct.pack(REPLY, 'B', 0), struct.pack(REPLY, 'G', 0)

local call, pack, unpack_from, min, max = redis.call, struct.pack, struct.unpack, math.min, math.max
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function has_token(tokens, token)
  for at = 1, #tokens, 8 do
    if tokens:sub(at, at + 7) == token then return true end
  end
  return false
end

-- Returns the reply and, if the record changes, its new value and how long to keep it.
local function apply(record, action, token, body, first, second, third)
  local holder, claimed_until, pinned_until, length, hold_until = NOBODY, 0, 0, 0, 0
  local nacks_until, nacked = 0, ''
  if record then
    local kind = record:sub(1, 2)
    if kind == DONE then
      local mine, same_body = record:sub(3, 10) == token, record:sub(11, 18) == body
      return pack(REPLY, 'D', (mine and 1 or 0) + (same_body and 2 or 0))
    elseif kind ~= OPEN then
      error('a record has a format that this release of ackgate does not know')
    end
    local rest
    holder, claimed_until, pinned_until, length, hold_until, nacks_until, rest =
      unpack_from(CLAIM, record, 3)
    nacked = record:sub(rest)
  end
  local claimed = claimed_until > now
  local mine = claimed and holder == token
  local was_nacked = nacked ~= '' and has_token(nacked, token)
  local reply = OK

  if action == 'C' or action == 'P' then -- claim, or claim and pin: ttl, length, hold
    if was_nacked then return GONE end
    if claimed and not mine then return BUSY end
    if not mine then
      holder, claimed_until, pinned_until, length, hold_until = token, now, now, second, now + third
    end
    local wanted = min(now + first, hold_until)
    claimed_until = max(claimed_until, wanted)
    if action == 'P' then pinned_until = max(pinned_until, wanted) end
  elseif action == 'A' then -- ack: window
    if was_nacked then return GONE end
    return mine and OK or LATE, DONE .. token .. body, first
  elseif action == 'T' then -- take: window
    if claimed and not mine then return BUSY end
    return OK, DONE .. token .. body, first
  elseif action == 'E' then -- extend: by, whether that is given
    if not mine then return GONE end
    claimed_until = max(claimed_until, min(now + (second == 1 and first or length), hold_until))
    pinned_until = claimed_until
    reply = pack(REPLY, 'S', claimed_until - now)
  elseif action == 'N' then -- nack: how long to remember it
    if mine then claimed_until = 0 end
    if not was_nacked then nacked = (nacked .. token):sub(-MAX_NACK_BYTES) end
    nacks_until = max(nacks_until, now + first)
  else -- release
    if not mine then return OK end
    if pinned_until > now then return pack(REPLY, 'S', pinned_until - now) end
    claimed_until = 0
  end
  local claim = pack(CLAIM, holder, claimed_until, pinned_until, length, hold_until, nacks_until)
  return reply, OPEN .. claim .. nacked, max(claimed_until, nacks_until) - now
end

local stored, written, replies, ops = call('MGET', unpack(KEYS)), {}, {}, ARGV[1]
-- Formatting a number is the dearest step, and most of a batch share one lifetime.
local last_lifetime, lifetime_text
local at = 1
for index, key in ipairs(KEYS) do
  local record = written[key]
  if record == nil then record = stored[index] end
  local action, token, body, first, second, third
  action, token, body, first, second, third, at = unpack_from(OP, ops, at)
  local reply, value, lifetime = apply(record, action, token, body, first, second, third)
  replies[index] = reply
  if value and lifetime > 0 then
    if lifetime ~= last_lifetime then
      last_lifetime, lifetime_text = lifetime, string.format('%.0f', lifetime)
    end
    call('SET', key, value, 'PX', lifetime_text)
    written[key] = value
  elseif value then
    call('DEL', key)
    written[key] = false
  end
end
return table.concat(replies)
