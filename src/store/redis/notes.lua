-- Changes one list of notes, a sorted set. ARGV is how long to keep the list, the time before which
-- notes are removed, and then pairs of a time and a note. A time of 0 removes that note.

for at = 3, #ARGV, 2 do
  if ARGV[at] == '0' then
    redis.call('ZREM', KEYS[1], ARGV[at + 1])
  else
    redis.call('ZADD', KEYS[1], ARGV[at], ARGV[at + 1])
  end
end
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return 0
