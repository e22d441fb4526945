-- A log is a sorted set. An entry is its time and the running totals before and
-- after it, scored by the time. The tally of owed cost, if any, is scored +inf.
--
-- Until it is saved, a log's value is a table that never changes:
--   stored  what the sorted set held when the batch began
--   kept    the running total up to which that still stands
--   total   the running total now; hits above kept happened at the time in at
--   owed    the tally, or ''
local function slidingLog(limit)
  local ENTRY, ENTRY_SIZE = '<ddd', 24
  local MAX_LOG_ENTRIES, MAX_SHOWN_ENTRIES = 65536, 64

  -- Each log as it was when the batch began.
  local storedLogs = {}

  local function entry(member)
    if member and #member == ENTRY_SIZE then
      local at, from, to = unpack(ENTRY, member)
      return { member = member, at = at, from = from, to = to }
    end
  end

  local function entryFrom(key, at)
    return entry(call('ZRANGEBYSCORE', key, integer(at), '(+inf', 'LIMIT', '0', '1')[1])
  end

  -- Returns the first stored entry whose running total reaches a number.
  local function entryReaching(stored, total)
    if total > stored.newest.from then
      return stored.newest
    elseif total <= stored.oldest.to then
      return stored.oldest
    end
    local low, high = 0, call('ZCOUNT', stored.key, '-inf', '(+inf') - 1
    while true do -- ends at a find, or in an error if the entries do not add up
      assert(low <= high, 'a log has a gap')
      local middle = floor((low + high) / 2)
      local found = entry(call('ZRANGE', stored.key, middle, middle)[1])
      if found.to < total then
        low = middle + 1
      elseif found.from >= total then
        high = middle - 1
      else
        return found
      end
    end
  end

  -- Returns as much of a log as tells when it will have room: its totals, its
  -- tally, its oldest entry, and those whose expiry brings its usage from most down to least.
  local function describeLog(log, least, most)
    local stored = log.stored
    local entries = log.kept > stored.base and stored.oldest.member or ''
    local soonest, latest = max(log.total - most, stored.base + 1), min(log.total - least, log.kept)
    if soonest <= latest then
      local count = min(latest - soonest + 1, MAX_SHOWN_ENTRIES)
      local shown = call('ZRANGEBYSCORE', stored.key, integer(entryReaching(stored, soonest).at), '(+inf', 'LIMIT', '0', integer(count))
      if entry(shown[#shown]).to < latest then
        shown[#shown + 1] = entryReaching(stored, latest).member
      end
      entries = entries .. table.concat(shown, '', shown[1] == entries and 2 or 1)
    end
    return pack('<ddddB', stored.base, log.kept, log.total, log.at, #log.owed) .. log.owed .. entries
  end

  local width = limit.seconds * 1e6
  local cutoff = now - width
  local grain = limit.rate > MAX_LOG_ENTRIES and floor(width / MAX_LOG_ENTRIES) + 1 or 1

  local function read(key)
    local tail = call('ZRANGE', key, '-2', '-1')
    local owed = #tail > 0 and #tail[#tail] == TALLY_SIZE and table.remove(tail) or ''
    local newest = entry(tail[#tail])
    local oldest = newest and newest.at > cutoff and entryFrom(key, cutoff + 1)
    local total = newest and newest.to or 0
    local stored = { key = key, newest = newest, oldest = oldest, base = oldest and oldest.from or total, owed = owed }
    storedLogs[key] = { stored = stored, kept = total, total = total, at = oldest and newest.at or 0, owed = owed }
    return storedLogs[key]
  end

  local function dated(at)
    return at + -at % grain
  end

  local function append(log, at, amount)
    log.at, log.total = max(log.at, dated(at)), log.total + amount
  end

  local function truncate(log, total)
    if total <= log.stored.base then
      log.kept, log.total, log.at = log.stored.base, log.stored.base, 0
    elseif total <= log.kept then
      log.kept, log.total, log.at = total, total, entryReaching(log.stored, total).at
    else
      log.total = total
    end
  end

  local function amend(log, amount, origin)
    if amount > 0 then
      append(log, min(origin, now), amount)
    elseif log.at >= origin then
      local at, since = log.at, entryFrom(log.stored.key, origin)
      local before = min(log.kept, since and since.from or log.kept)
      local later = log.total + amount - before
      truncate(log, before)
      if later > 0 then
        append(log, at, later)
      end
    end
  end

  local function changeAdmitted(old, action, amount, _, origin)
    local log = { stored = old.stored, kept = old.kept, total = old.total, at = old.at }
    local moved = log.at > now + width
    if moved then -- the clock stepped far back
      log.kept, log.at = log.stored.base, dated(now)
    end
    if action == REFUND then
      truncate(log, log.total - amount)
    elseif action == AMEND and origin > cutoff then
      amend(log, amount, origin)
    elseif action == ADMIT and amount > 0 then
      append(log, now, amount)
    end
    return log, old.total - log.stored.base, 0, moved or action ~= ADMIT or amount > 0
  end

  local changeBoth, owedExpiry = owing(limit, changeAdmitted)

  local function change(value, action, amount, level, origin, key)
    value = value or storedLogs[key] or read(key)
    local log, owed, used, debt, write = changeBoth(value, value.owed, action, amount, level, origin)
    log.owed = owed
    return log, used, debt, write
  end

  -- Adding comes before removing: a Redis that is out of memory refuses a
  -- script only at its first write, and only if that write adds.
  local function save(key, log)
    local stored = log.stored
    local function add(at, from, to)
      call('ZADD', key, integer(at), pack(ENTRY, at, from, to))
    end

    local last = log.kept > stored.base and entryReaching(stored, log.kept)
    if stored.newest and log.kept < stored.newest.to then
      call('ZREMRANGEBYSCORE', key, last and integer(last.at + 1) or '-inf', '(+inf')
    end
    local grows = log.total > log.kept and not (last and last.at == log.at)
    if grows then
      add(log.at, log.kept, log.total)
    end
    local lastTotal = grows and log.kept or log.total
    if last and last.to ~= lastTotal then
      add(last.at, last.from, lastTotal)
      call('ZREM', key, last.member)
    end
    if log.owed ~= stored.owed then
      if log.owed ~= '' then
        call('ZADD', key, '+inf', log.owed)
      end
      call('ZREM', key, stored.owed)
    end
    if stored.newest then
      call('ZREMRANGEBYSCORE', key, '-inf', integer(cutoff))
    end

    if grows and log.total - stored.base > limit.rate + 1 and call('ZCOUNT', key, '-inf', '(+inf') > limit.rate + 1 then
      local oldest = call('ZRANGE', key, '0', '1')
      local first, second = entry(oldest[1]), entry(oldest[2])
      call('ZREM', key, first.member, second.member)
      add(second.at, first.from, second.to)
    end
    call('PEXPIRE', key, millisUntil(max(log.at + width, log.owed ~= '' and owedExpiry() or 0)))
  end

  return change, save, describeLog
end
