-- Returns a record's KeyState and its milliseconds left. If ARGV[1] is 1, a done one is deleted.

local FREE, CLAIMED, DONE = 1, 2, 3
local record = redis.call('GET', KEYS[1])
if not record then return { FREE, 0 } end
if record:sub(1, 2) == '\1D' then
  local left = redis.call('PTTL', KEYS[1])
  if ARGV[1] == '1' then redis.call('DEL', KEYS[1]) end
  return { DONE, math.max(left, 0) }
elseif record:sub(1, 2) ~= '\1O' then
  error('a record has a format that this release of ackgate does not know')
end
local clock = redis.call('TIME')
local _, claimed_until = struct.unpack('>c8I6', record, 3)
local left = claimed_until - (clock[1] * 1000 + math.floor(clock[2] / 1000))
return left > 0 and { CLAIMED, left } or { FREE, 0 }
