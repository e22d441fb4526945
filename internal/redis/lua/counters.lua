-- Holds the counters of a batch as tables, the twin of limiter.Usage. A table has
-- the fields of the header and the extras, and these:
--
--   k, limit, tail   its place in the batch, its limit, and its algorithm's tail
--   used, spent      its usage before the calls, and what they have been charged
--   companion, row   the name of its algorithm's other key, and a meter's entry there
--   changed          it must be written
--   recent           set by a meter: the use of its recent periods
--   describe, save   set by an algorithm that uses its companion key
--
-- A counter that step 3 found to have room is only sketched, until a call is
-- charged otherwise than step 3 assumed.
local opened, limits = {}, {}
local IN_FORMAT_1 = 2 -- added to the tag; see format1.lua

local function limitOf(l)
  if not limits[l] then
    local id, durable, _, width, rate, hitSize, _, ceiling, before, start, finish, after = unpack(LIMIT, head, limitsAt + (l - 1) * 57)
    limits[l] = {
      id = id, durable = durable == 1, width = width, rate = rate, hitSize = hitSize, ceiling = ceiling,
      change = changes[l], period = periods(width, before, start, finish, after),
    }
  end
  return limits[l]
end

local function keep(c, untilTime)
  c.expires = max(c.expires, min(ceil(untilTime / 1e6), 2 ^ 32 - 1))
end

local function usage(c, detail)
  local t = max(now, c.at)
  return (c.limit.change(c.amount, c.at, c.tail, 1, t, ADD, 0, t, c, detail, c.since))
end

local function apply(c, op, n, origin, detail)
  local t = max(now, c.at)
  if op == ADD and n > 0 then
    n = min(n, max(c.limit.ceiling - usage(c), 0))
  end
  origin = origin and origin > 0 and min(origin, t) or t
  c.since = c.since == 0 and now or c.since
  local _, amount, front, rest, untilTime = c.limit.change(c.amount, c.at, c.tail, 1, t, op, n, origin, c, detail, c.since)
  c.amount, c.at, c.tail, c.changed = amount, t, front .. sub(c.tail, rest), true
  keep(c, max(untilTime, now + 1))
end

local function empty(c)
  local expires = c.expires
  apply(c, REFUND, 1 / 0) -- also empties a companion key
  c.amount, c.tail, c.expires = 0, '', expires
end

local function clear(c)
  c.balance, c.expires, c.since, c.at, c.amount, c.tail = 0, 0, 0, now, 0, ''
  c.announced, c.announcedUntil, c.bannedUntil, c.restored, c.restoredHits = 0, 0, 0, 0, 0
end

local function restorable(c)
  local used = usage(c) -- a meter sets c.recent in it
  return c.recent and c.recent() or used / c.limit.hitSize
end

-- Starts a new record, which holds what the one before had up to a time. Replicas
-- that have seen more of that one can then add just the difference.
local function restart(c, through)
  apply(c, ADD, 0)
  c.since, c.restored, c.restoredHits = now, through, restorable(c)
end

local function read(c, value)
  local tag, pos
  c.balance, c.at, c.amount, tag, c.expires, c.since, pos = unpack(HEADER, value)
  c.inFormat1 = tag > EXTRA
  tag = c.inFormat1 and tag - IN_FORMAT_1 or tag
  assert((tag == PLAIN or tag == EXTRA) and c.amount >= 0 and c.amount < 1 / 0)
  if tag == EXTRA then
    c.announced, c.announcedUntil, c.bannedUntil, c.restored, c.restoredHits, pos = unpack(EXTRAS, value, pos)
  end
  c.tail = sub(value, pos)
  if now >= c.expires * 1e6 then
    clear(c)
  end
  assert(usage(c) >= 0)
end

local function encode(c, tail, mark)
  local extra = c.announced + c.bannedUntil + c.restored > 0
  return pack(HEADER, c.balance, c.at, c.amount, (extra and EXTRA or PLAIN) + (mark or 0), c.expires, c.since)
    .. (extra and pack(EXTRAS, c.announced, c.announcedUntil, c.bannedUntil, c.restored, c.restoredHits) or '') .. tail
end

local function open(k)
  local limit, value, companion, row = limitOf(distinct[demandOf[k]][1]), found[base + k], 0, 0
  if companions then
    companion, row = unpack(COMPANION, companions, k * 6 - 5)
  end
  local c = { k = k, limit = limit, spent = 0, companion = keys[companion], row = row > 0 and unpack(ROW, companions, row) }
  clear(c)
  values[k], expiries[k], opened[k] = nil, nil, c

  -- A value that cannot be read counts as missing, and is replaced.
  if value and not pcall(read, c, value) then
    unreadable, value = unreadable + 1, false
    clear(c)
    apply(c, ADD, 0)
  end
  local written = c.at
  if not value or c.inFormat1 then
    adoptFormat1(c, apply)
  end
  if not value and usage(c) > 0 then -- it has usage from format 1
    restart(c, limit.durable and 1 or 0)
    c.restoredHits = limit.durable and c.restoredHits or 0
  elseif doubt == 1 and limit.durable and c.since > 0 and c.since <= trusted then
    restart(c, max(written, c.restored))
  end

  local INFLIGHT, METER = 6, 8 -- whose entries have times of their own
  if c.at > now + limit.width and limit.id ~= INFLIGHT and limit.id ~= METER then -- the clock stepped far back
    local used = usage(c)
    empty(c)
    c.at = now
    apply(c, ADD, used)
  end
  return c
end

-- Notes the counter as the calls find it, for the reply.
local function ready(c)
  c.used = usage(c)
  if c.describe then
    c.asFound = encode(c, '')
  elseif c.changed or c.since == 0 or c.inFormat1 then
    found[base + c.k] = c.since > 0 and encode(c, c.tail)
  end
  return c
end

local function counterAt(k)
  local c = opened[k]
  if c then
    return c.used and c or ready(c)
  elseif not useds[k] then
    return ready(open(k))
  end
  local value = found[base + k]
  c = {
    k = k, sketch = true, limit = limitOf(distinct[demandOf[k]][1]), used = useds[k], spent = 0, singles = 0,
    balance = value and unpack('b', value) or 0, announced = 0, announcedUntil = 0, bannedUntil = 0, expires = 0,
  }
  opened[k] = c
  return c
end

-- Charges each counter what its calls came to, and sets what is to be written.
-- Returns a function that writes the keys beside the counters.
local function finish()
  local saves = {}
  for k = 1, count do
    local c = counterAt(k)
    if c.sketch then
      local _, singles, asked = spread(distinct[demandOf[k]])
      if c.spent ~= asked or c.singles ~= singles or c.changed then
        local sketch = c
        c = open(k)
        c.spent, c.balance, c.changed = sketch.spent, sketch.balance, sketch.changed
      end
    end
    if c.describe then
      local tail, used = c.describe(c.least or 0, c.most or 0)
      found[base + k] = (c.since > 0 or used > 0) and c.asFound .. tail
    end
    if not c.sketch and (c.changed or c.spent > 0) then
      apply(c, ADD, c.spent)
      if c.saveFormat1 then
        saves[#saves + 1] = c.saveFormat1(usage(c))
        c.amount, c.tail = 0, ''
      end
      local sharesWithFormat1 = c.saveFormat1 or c.log and shared == 1
      values[k], expiries[k], saves[#saves + 1] = encode(c, c.tail, sharesWithFormat1 and IN_FORMAT_1), c.expires, c.save
    end
  end
  return function()
    for _, save in ipairs(saves) do
      save()
    end
  end
end
