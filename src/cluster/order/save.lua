-- KEYS[1] is an ordered queue's hash. ARGV is the reader, its window, the seconds to keep the hash,
-- and the failed takeovers. Then come pairs of a message's identity and its progress, which is empty
-- to delete it.

local reader = redis.call('HGET', KEYS[1], 'reader')
if reader and reader ~= ARGV[1] then return 'replaced' end
local clock = redis.call('TIME')
local now = struct.pack('>I6', clock[1] * 1000 + math.floor(clock[2] / 1000))
redis.call('HSET', KEYS[1], 'reader', ARGV[1], 'window', ARGV[2], 'failed', ARGV[4])
for at = 5, #ARGV, 2 do
  if ARGV[at + 1] == '' then
    redis.call('HDEL', KEYS[1], ARGV[at])
  else
    redis.call('HSET', KEYS[1], ARGV[at], now .. ARGV[at + 1])
  end
end
redis.call('EXPIRE', KEYS[1], ARGV[3])
return reader and 'saved' or 'forgotten'
