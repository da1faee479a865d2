-- The rules of lease/record.rs, for a batch. Records are a stored format: see docs/formats.md.
-- KEYS are the records. ARGV[1] has one packed op for each, and the result one packed reply.

local OP, REPLY = '>c1c8xxc6I6I6I6', '>c1I6'
local DONE, OPEN = '\1D', '\1O'
-- Six bytes of each keep the commonest record within Redis's 16-byte allocation.
local DONE_RECORD, DONE_BYTES = '>c2c6c6', 14
local OPEN_RECORD, OPEN_BYTES = '>c2c8I6I6I6I6I6', 40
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

-- Returns the reply and, if the record changes, its new value and when it expires.
local function apply(record, action, token, body, first, second, third)
  local holder, claimed_until, pinned_until, length, hold_until = NOBODY, 0, 0, 0, 0
  local nacks_until, nacked = 0, ''
  if record then
    local kind
    if #record >= OPEN_BYTES then
      kind, holder, claimed_until, pinned_until, length, hold_until, nacks_until =
        unpack_from(OPEN_RECORD, record)
      if #record > OPEN_BYTES then nacked = record:sub(OPEN_BYTES + 1) end
    elseif #record == DONE_BYTES then
      local done, done_token, done_body = unpack_from(DONE_RECORD, record)
      if done == DONE then
        local mine, same_body = done_token == token:sub(3), done_body == body
        return pack(REPLY, 'D', (mine and 1 or 0) + (same_body and 2 or 0))
      end
    end
    if kind ~= OPEN then error('a record has a format that this release of ackgate does not know') end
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
    -- Nearly every op is a claim or an ack, so these two avoid function calls.
    local wanted = now + first < hold_until and now + first or hold_until
    if wanted > claimed_until then claimed_until = wanted end
    if action == 'P' then pinned_until = max(pinned_until, wanted) end
  elseif action == 'A' then -- ack: window
    if was_nacked then return GONE end
    return mine and OK or LATE, DONE .. token:sub(3) .. body, now + first
  elseif action == 'T' then -- take: window
    if claimed and not mine then return BUSY end
    return OK, DONE .. token:sub(3) .. body, now + first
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
  local open = pack(OPEN_RECORD, OPEN, holder, claimed_until, pinned_until, length, hold_until, nacks_until)
  return reply, open .. nacked, claimed_until > nacks_until and claimed_until or nacks_until
end

local stored, written, replies, ops = call('MGET', unpack(KEYS)), {}, {}, ARGV[1]
-- Formatting a number is the dearest step, and most of a batch expire together.
local last_expiry, expiry_text
local keys, at = KEYS, 1
for index = 1, #keys do
  local key = keys[index]
  local record = written[key]
  if record == nil then record = stored[index] end
  local action, token, body, first, second, third
  action, token, body, first, second, third, at = unpack_from(OP, ops, at)
  local reply, value, expiry = apply(record, action, token, body, first, second, third)
  replies[index] = reply
  if value and expiry > now then
    if expiry ~= last_expiry then last_expiry, expiry_text = expiry, string.format('%.0f', expiry) end
    call('SET', key, value, 'PXAT', expiry_text)
    written[key] = value
  elseif value then
    call('DEL', key)
    written[key] = false
  end
end
return table.concat(replies)
