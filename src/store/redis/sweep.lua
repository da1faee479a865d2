-- Returns follow-ups that their own gateway should have published by now, and puts off their next
-- sweep. KEYS[1] is an index of records. ARGV is that delay, and how long follow-ups are kept.

local MOST, MOST_BYTES, TOKEN_BYTES = 200, 1024 * 1024, 8
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local found, bytes = {}, 0
for _, key in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', string.format('%.0f', now), 'LIMIT', 0, MOST)) do
  local follow_ups = redis.call('GET', key .. ':follow-ups')
  if not follow_ups then
    redis.call('ZREM', KEYS[1], key)
  else
    redis.call('ZADD', KEYS[1], string.format('%.0f', now + ARGV[1]), key)
    for _, kept in ipairs({ KEYS[1], key, key .. ':follow-ups' }) do
      if redis.call('PTTL', kept) < tonumber(ARGV[2]) then redis.call('PEXPIRE', kept, ARGV[2]) end
    end
    found[#found + 1], bytes = follow_ups:sub(TOKEN_BYTES + 1), bytes + #follow_ups
    if bytes >= MOST_BYTES then break end
  end
end
return found
