-- The rules of lease/job.rs. A job is kept under keys that start with its record's name, so they are
-- in the same slot. A record that has a job starts its list of nacked tokens with MARK, which every
-- release can read, and which spares all other records a look at those keys.

local DAY = 24 * 3600 * 1000
local JOB_KEPT = 35 * DAY
local MARK = 'HAS\0JOB\0'
local NO_CHANGE, PROGRESS, PROGRESS_OF_PARKED, COMMIT, PUBLISHED = '-', 'P', 'Q', 'C', 'F'
-- The body's digest, the token that saved it, the digest that this lease started from, and its own.
local CHECKPOINT, CHECKPOINT_BYTES = '>c6c8c8c8', 30
-- Its state, the copy that has taken it, and when it ended. A nack follows.
local PARKED, PARKED_BYTES = '>c1c8I6', 15

local function is_marked(record)
  return record and #record > OPEN_BYTES and sub(record, 1, 2) == OPEN
    and sub(record, OPEN_BYTES + 1, OPEN_BYTES + #MARK) == MARK
end

local function at_time(millis) return string.format('%.0f', millis) end

local function parked_key(key, token)
  return key .. ':parked:' .. string.format('%08x%08x', unpack_from('>I4I4', token))
end

-- Whether this token has the claim, and whether that is pinned.
local function holds(record, token)
  if not record or #record < OPEN_BYTES then return false end
  local kind, holder, claimed_until, pinned_until = unpack_from(OPEN_RECORD, record)
  return kind == OPEN and holder == token and claimed_until > now, pinned_until > now
end

local function kept_until(record)
  local _, _, claimed_until, _, _, hold_until = unpack_from(OPEN_RECORD, record)
  return (claimed_until > now and hold_until or now) + JOB_KEPT
end

-- The record with its mark, and when it expires. With `renew`, it is kept for longer.
local function with_mark(record, renew)
  local _, holder, claimed_until, pinned_until, length, hold_until, nacks_until = unpack_from(OPEN_RECORD, record)
  if renew then nacks_until = max(nacks_until, kept_until(record)) end
  local open = pack(OPEN_RECORD, OPEN, holder, claimed_until, pinned_until, length, hold_until, nacks_until)
  return open .. MARK .. sub(record, OPEN_BYTES + 1), max(claimed_until, nacks_until)
end

local function read_checkpoint(key)
  local head = call('GETRANGE', key .. ':checkpoint', 0, CHECKPOINT_BYTES - 1)
  if #head == CHECKPOINT_BYTES then return unpack_from(CHECKPOINT, head) end
end

local function has_progressed(key, token)
  local _, saved_by, started_from, digest = read_checkpoint(key)
  return saved_by == token and started_from ~= digest
end

-- `saved` is the checkpoint's digest, and then the checkpoint.
local function save_checkpoint(key, record, op, saved, is_known)
  local body, saved_by, started_from, digest = read_checkpoint(key)
  if not is_known or body ~= op.body then
    started_from = NOBODY
  elseif saved_by ~= op.token then
    started_from = digest
  end
  local value = op.body .. op.token .. started_from .. saved
  call('SET', key .. ':checkpoint', value, 'PXAT', at_time(kept_until(record)))
end

-- Ends a detached lease, unless it has ended. Says whether this is now its outcome.
local function end_parked(key, token, state, outcome)
  local parked = call('GET', parked_key(key, token))
  if not parked then return false end
  if sub(parked, 1, 1) ~= 'R' then return sub(parked, PARKED_BYTES + 1) == outcome end
  call('SET', parked_key(key, token), pack(PARKED, state, NOBODY, now) .. outcome, 'KEEPTTL')
  return true
end

local function follow_ups_index(key) return key:match('^.*}') .. ARGV[1] end

-- Returns nothing if the op goes ahead as usual.
local function while_publishing(key, record, op, change, data)
  local owner = call('GETRANGE', key .. ':follow-ups', 0, 7)
  if owner == '' then return end
  local mine, has_claim, is_pinned = owner == op.token, holds(record, op.token)
  local reply = pack(REPLY, 'P', mine and 1 or 0)
  if mine and change == PUBLISHED and data == '' then
    call('DEL', key .. ':follow-ups')
    call('ZREM', follow_ups_index(key), key)
  elseif mine and change == PUBLISHED then
    call('SET', key .. ':follow-ups', owner .. data, 'KEEPTTL')
    return reply
  elseif not has_claim or (mine and change == COMMIT) then
    return reply
  elseif not (op.action:find('[CPEL]') or (op.action == 'R' and is_pinned)) then
    return reply, with_mark(OPEN .. op.token .. pack('>I6', 0) .. sub(record, 17))
  end
end

-- As `apply`. `data` and `extra` are the change's two values.
local function apply_to_job(key, record, op, change, data, extra)
  local marked, token = is_marked(record), op.token
  if marked then
    record = sub(record, 1, OPEN_BYTES) .. sub(record, OPEN_BYTES + #MARK + 1)
    local reply, value, expiry = while_publishing(key, record, op, change, data)
    if reply then return reply, value, expiry end
  end
  if change == PUBLISHED and data ~= '' then return GONE end
  local reply, value, expiry = apply(record, op.action, token, op.body, op[1], op[2], op[3])

  if change == COMMIT then
    if reply ~= OK and reply ~= LATE then return reply end
    record = record or pack(OPEN_RECORD, OPEN, NOBODY, 0, 0, 0, 0, 0)
    call('SET', key .. ':follow-ups', token .. data, 'PXAT', at_time(kept_until(record)))
    call('ZADD', follow_ups_index(key), at_time(now + tonumber(extra)), key)
    call('PEXPIRE', follow_ups_index(key), 2 * JOB_KEPT)
    return reply, with_mark(record, true)
  end

  local after, renew = value or record, false
  if reply == UNKNOWN_FORMAT or not after or sub(after, 1, 2) ~= OPEN then
    if marked then
      call('DEL', key .. ':checkpoint')
      end_parked(key, token, 'F', '')
    end
    return reply, value, expiry
  end
  if marked and reply == GRANTED then
    renew = true
    call('PEXPIREAT', key .. ':checkpoint', at_time(kept_until(after)))
    if read_checkpoint(key) == op.body then
      reply = pack(REPLY, 'N', call('STRLEN', key .. ':checkpoint') - CHECKPOINT_BYTES)
    end
  end
  if change == PROGRESS or change == PROGRESS_OF_PARKED then
    local may_save = data ~= '' and (holds(record, token) or holds(after, token))
    if may_save and #data > 8 then
      save_checkpoint(key, after, op, data, marked)
      renew = true
    elseif may_save and marked and (extra == '' or change == PROGRESS_OF_PARKED or call('EXISTS', parked_key(key, token)) == 1) then
      call('DEL', key .. ':checkpoint')
    end
    if change == PROGRESS_OF_PARKED then
      call('SET', parked_key(key, token), pack(PARKED, 'R', NOBODY, now), 'NX', 'PXAT', at_time(kept_until(after)))
      renew = true
    end
    if (marked or renew) and extra ~= '' and end_parked(key, token, 'N', extra) then
      reply = pack(REPLY, 'R', 0)
    end
  end
  if marked and op.action == 'R' and reply == OK and has_progressed(key, token) then
    reply = pack(REPLY, 'A', 0)
  end
  if renew or (marked and value) then return reply, with_mark(after, renew) end
  return reply, value, expiry
end
