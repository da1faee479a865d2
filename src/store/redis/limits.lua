-- The rules of lease/limits/{shared,breaker,tenants}.rs. The keys are a stored format: see docs/formats.md.
-- KEYS are the group's hash, the leases under the cap, and the queue's places. store/limits.rs packs ARGV.

local call, pack, unpack_from, min, max = redis.call, struct.pack, struct.unpack, math.min, math.max
local NONE, RATE, IN_FLIGHT, BREAKER = 0, 1, 2, 3
local VALID_FOR, LATENESS, TURN_KEPT, SOONEST, USUAL, LATEST = 1500, 100, 250, 20, 100, 1000
local HOLDER, BREAKER_HEAD, LISTING, LISTING_BYTES = '>I7I4I4I4BI6I6I6I6', '>BI6I6I4I4', '>c20c1c8I6', 35
local group, leases, places = KEYS[1], KEYS[2], KEYS[3]

local queue, now, kept_for, closes, own_cap, rate, burst, cap, per_tenant, most_failures, pause =
  unpack_from('>c8I6I6BBdI4I4I4I4I6', ARGV[1])
if now == 0 then
  local clock = call('TIME')
  now = clock[1] * 1000 + math.floor(clock[2] / 1000)
end
local request
if ARGV[2] ~= '' then
  request = {}
  request.issuer, request.number, request.waiting, request.was_served, request.kept_tokens, request.returned_tokens,
    request.spare_tokens, request.slots_in_use, request.kept_slots, request.listed, request.lease_length,
    request.successes, request.returned_probes = unpack_from('>c8I7I4BI4I4I4I4I4I4I6I4I4', ARGV[2])
end

local function whole(number) return string.format('%.0f', number) end
local function less(one, other) return max(one - other, 0) end
local function keep(key, ttl)
  if call('PTTL', key) < ttl then call('PEXPIRE', key, whole(ttl)) end
end

-- Holders

local fields, holders, stored = call('HGETALL', group), {}, {}
for at = 1, #fields, 2 do
  local field, value = fields[at], fields[at + 1]
  if field:sub(1, 1) == 'H' then
    local it = { queue = field:sub(10) }
    it.number, it.slots, it.listed, it.waiting, it.held_by, it.since, it.waits_until, it.valid_until, it.expires =
      unpack_from(HOLDER, value)
    it.shares_cap = own_cap == 0 or it.queue == queue
    it.waits = it.held_by ~= NONE and now < it.waits_until
    if now < it.expires then holders[field] = it else call('HDEL', group, field) end
  else
    stored[field] = value
  end
end
local me = request and 'H' .. request.issuer .. queue
local known = me and holders[me]
if known and request.number <= known.number then return { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, '' } end

-- The breaker

local is_open, opened, next_step, width, probes, failed = 0, 0, 0, 0, 0, {}
local function reset() is_open, opened, next_step, width, probes, failed = 0, 0, 0, 0, 0, {} end
if stored['B' .. queue] and closes == 0 and most_failures > 0 then
  local value, start = stored['B' .. queue]
  is_open, opened, next_step, width, probes, start = unpack_from(BREAKER_HEAD, value)
  for at = start, #value, 8 do failed[#failed + 1] = value:sub(at, at + 7) end
end
if most_failures > 0 and request then
  probes = min(probes + request.returned_probes, width)
  if request.successes > 0 then
    local doubled = width * 2 ^ min(request.successes, 20)
    if is_open == 0 or doubled >= most_failures then
      reset()
    elseif doubled > 0 then
      width, probes, next_step = doubled, doubled, now + pause
    end
  end
  local has_failed = {}
  for _, message in ipairs(failed) do has_failed[message] = true end
  for at = 1, #ARGV[3], 8 do
    local message = ARGV[3]:sub(at, at + 7)
    if width > 0 then
      width = math.floor(width / 2)
      probes, next_step = min(probes, width), now + pause
    elseif is_open == 0 and not has_failed[message] then
      failed[#failed + 1], has_failed[message] = message, true
      if #failed >= most_failures then is_open, opened, next_step, failed = 1, now, now + pause, {} end
    end
  end
end
if is_open == 1 and now >= next_step then
  if width > 1 then reset() else width, probes, next_step = 1, 1, now + pause end
end

-- Listings: A asks, Q queues, K keeps a place, L lists a lease, X extends, and E ends.

local tenants, placed, longest = places .. ':tenants', {}, 0
local function line_of(tenant) return places .. ':' .. string.format('%08x%08x', unpack_from('>I4I4', tenant)) end

local function remove_place(name)
  local tenant = call('HGET', tenants, name)
  if not tenant then return end
  call('ZREM', line_of(tenant), name)
  call('ZREM', places, name)
  call('HDEL', tenants, name)
end

local function place(name, step, tenant, ttl)
  if step == 'E' then return remove_place(name) end
  local own = call('HGET', tenants, name)
  local line = line_of(own or tenant)
  if not own then
    if step == 'X' or (step == 'A' and call('ZCARD', line) >= per_tenant) then return end
    local number = call('HINCRBY', tenants, 'last', 1)
    call('ZADD', line, whole((step == 'K' or step == 'L') and -number or number), name)
    call('HSET', tenants, name, tenant)
  end
  if step == 'X' then call('ZADD', places, 'GT', whole(now + ttl), name) else call('ZADD', places, whole(now + ttl), name) end
  keep(line, ttl + kept_for)
  return (step == 'A' or step == 'Q') and call('ZRANK', line, name) < per_tenant
end

local function list(name, step, ttl)
  local issuer = holders['H' .. name:sub(1, 8) .. queue]
  if step == 'E' then
    call('ZREM', leases, name)
  elseif step == 'L' then
    call('ZADD', leases, whole(now + ttl), name)
  elseif step == 'X' and issuer and now < issuer.valid_until then
    call('ZADD', leases, 'XX', 'GT', whole(now + ttl), name)
  elseif step == 'X' then
    call('ZADD', leases, 'GT', whole(now + ttl), name)
  end
end

if per_tenant > 0 then
  for _, name in ipairs(call('ZRANGEBYSCORE', places, '-inf', whole(now))) do remove_place(name) end
end
if cap > 0 then call('ZREMRANGEBYSCORE', leases, '-inf', whole(now)) end
for at = 1, #ARGV[4], LISTING_BYTES do
  local name, step, tenant, ttl = unpack_from(LISTING, ARGV[4], at)
  placed[#placed + 1] = per_tenant > 0 and place(name, step, tenant, ttl) and '1' or '0'
  if cap > 0 then list(name, step, ttl) end
  longest = max(longest, ttl)
end
if longest > 0 then
  for _, key in ipairs({ leases, places, tenants }) do keep(key, longest + kept_for) end
end

-- Sharing

local function taken()
  local count = cap > 0 and call('ZCARD', leases) or 0
  for _, it in pairs(holders) do count = count + (it.shares_cap and it.slots or 0) end
  return count
end

-- Lua's own comparison follows the locale.
local function sorts_before(one, other)
  for at = 1, #one do
    if one:byte(at) ~= other:byte(at) then return one:byte(at) < other:byte(at) end
  end
end

local tokens, slots, given_probes, held_by, wait = 0, 0, 0, NONE, 0
if request then
  holders[me] = nil
  local since = known and known.waits and (request.was_served == 0 or known.held_by ~= IN_FLIGHT) and known.since or now
  local rivals, ahead, busy = { {}, {}, {} }, { 0, 0, 0 }, 0
  for field, it in pairs(holders) do
    if it.waits and (it.held_by == RATE or it.queue == queue or (it.held_by == IN_FLIGHT and it.shares_cap)) then
      it.is_ahead = it.since < since or (it.since == since and sorts_before(field, me))
      table.insert(rivals[it.held_by], it)
      if it.is_ahead then ahead[it.held_by] = ahead[it.held_by] + 1 end
    end
    if it.shares_cap and now < it.valid_until and (it.slots + it.listed > 0 or it.held_by == IN_FLIGHT) then busy = busy + 1 end
  end
  local permits, most_slots = request.waiting, 0
  local function lower(most, limit, until_more)
    if most < permits then permits, held_by, wait = most, limit, min(max(until_more, SOONEST), LATEST) end
  end
  wait = USUAL

  if is_open == 1 then lower(less(probes, ahead[BREAKER]), BREAKER, width == 0 and next_step - now or USUAL) end
  if cap > 0 then
    local free, share, owed, owed_ahead = less(cap, taken()), math.ceil(cap / (busy + 1)), 0, 0
    for _, it in ipairs(rivals[IN_FLIGHT]) do
      local short = min(less(share, it.slots + it.listed), it.waiting)
      owed, owed_ahead = owed + short, owed_ahead + (it.is_ahead and short or 0)
    end
    most_slots = max(less(free, owed), min(less(free, owed_ahead), less(share, request.listed)))
    lower(less(most_slots, request.slots_in_use), IN_FLIGHT, min(math.floor(less(now, since) / 10), TURN_KEPT))
  end
  if rate > 0 then
    local others, level, counted = #rivals[RATE], burst, now
    if stored.R then level, counted = unpack_from('>dI6', stored.R) end
    local slack = (others > 0 or (known and known.waits and known.held_by == RATE)) and rate * LATENESS or 0
    level = min(level + less(now, counted) * rate + request.returned_tokens, burst + slack)
    local unclaimed, earned = less(math.floor(level), ahead[RATE]), math.floor(less(now, since) * rate / (others + 1))
    local part = max(math.ceil(unclaimed / (others - ahead[RATE] + 1)), min(unclaimed, earned))
    lower(request.kept_tokens + part, RATE, math.ceil((ahead[RATE] + part + 1 - level) / rate))
    tokens = min(less(permits + (others == 0 and request.spare_tokens or 0), request.kept_tokens), part)
    call('HSET', group, 'R', pack('>dI6', level - tokens, now))
  end
  if is_open == 1 then
    probes, given_probes = probes - permits, permits
    if permits > 0 and width == 1 then next_step = now + pause end
  end
  slots = min(max(request.kept_slots, request.slots_in_use + permits), most_slots)

  holders[me] = { slots = max(slots, request.kept_slots), shares_cap = true }
  call('HSET', group, me, pack(HOLDER, request.number, holders[me].slots, request.listed, request.waiting - permits,
    held_by, permits > 0 and now or since, now + wait + TURN_KEPT, now + VALID_FOR, now + VALID_FOR + request.lease_length))
  keep(group, kept_for)
else
  for _, it in pairs(holders) do
    if it.waits and it.queue == queue then held_by = max(held_by, it.held_by) end
  end
end

local breaker = (is_open == 1 or #failed > 0) and pack(BREAKER_HEAD, is_open, opened, next_step, width, probes) .. table.concat(failed)
if not breaker then
  if stored['B' .. queue] then call('HDEL', group, 'B' .. queue) end
elseif breaker ~= stored['B' .. queue] then
  call('HSET', group, 'B' .. queue, breaker)
end
local state, open_for = is_open == 1 and 2 + min(width, 2) or 1, is_open == 1 and less(now, opened) or 0
return { tokens, slots, given_probes, held_by, wait, request and not known and 1 or 0, taken(), state, #failed, open_for, table.concat(placed) }
