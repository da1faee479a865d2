-- Returns a record's KeyState and its milliseconds left. If ARGV[1] is 1, a done one is deleted.

local UNKNOWN_FORMAT, FREE, CLAIMED, DONE = 0, 1, 2, 3
local DONE_BYTES, OPEN_BYTES = 14, 40
if redis.call('EXISTS', KEYS[1]) == 0 then return { FREE, 0 } end
-- Unlike GET, this does not fail on a key of another type.
local record = redis.call('MGET', KEYS[1])[1] or ''
if (record:sub(1, 2) == '\1D' and #record == DONE_BYTES) or record:sub(1, 2) == '\1H' then
  local left = redis.call('PTTL', KEYS[1])
  if ARGV[1] == '1' then redis.call('DEL', KEYS[1]) end
  return { DONE, math.max(left, 0) }
elseif record:sub(1, 2) ~= '\1O' or #record < OPEN_BYTES then
  return { UNKNOWN_FORMAT, 0 }
end
local clock = redis.call('TIME')
local _, claimed_until = struct.unpack('>c8I6', record, 3)
local left = claimed_until - (clock[1] * 1000 + math.floor(clock[2] / 1000))
return left > 0 and { CLAIMED, left } or { FREE, 0 }
