-- KEYS[1] is an ordered queue's hash. ARGV is the new reader, its look_ahead, and the seconds to
-- keep the hash. Returns the widest window, the failed takeovers, and each message's identity, age
-- and progress.

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local window, failed, messages = tonumber(ARGV[2]), 0, {}
local fields = redis.call('HGETALL', KEYS[1])
for at = 1, #fields, 2 do
  local name, value = fields[at], fields[at + 1]
  if name == 'window' then
    window = math.max(window, tonumber(value))
  elseif name == 'failed' then
    failed = tonumber(value)
  elseif #name == 16 then
    local age = math.max(now - struct.unpack('>I6', value), 0)
    messages[#messages + 1] = { name, age, value:sub(7) }
  end
end
redis.call('HSET', KEYS[1], 'reader', ARGV[1], 'window', window)
redis.call('EXPIRE', KEYS[1], ARGV[3])
return { window, failed, messages }
