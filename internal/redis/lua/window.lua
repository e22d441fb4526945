-- A window counter's value is a tally of admitted hits, followed by a tally of
-- owed cost if there is any. A tally is its window's start in seconds, then
-- hits, first tick and last tick for that window and for the one before.
local TALLY, TALLY_SIZE = '<IIIIIII', 28
local MAX_HITS = 4294967295

local function monthStart(monthsSinceEpoch)
  -- Counting years from March puts the leap day last.
  local months = 1970 * 12 - 2 + monthsSinceEpoch
  local year, month = floor(months / 12), months % 12
  local days = year * 365 + floor(year / 4) - floor(year / 100) + floor(year / 400) + floor((153 * month + 2) / 5)
  return (days - 719468) * 86400
end

-- Returns the start and end, in seconds, of the window that holds a second.
local function frame(limit, second)
  if limit.months > 0 then
    local month = floor(second / 2629746) + 1 -- by the mean month: never too early
    while monthStart(month) > second do
      month = month - 1
    end
    month = month - month % limit.months
    return monthStart(month), monthStart(month + limit.months)
  end
  local start = second - (second - limit.mondays * 345600) % limit.seconds
  return start, start + limit.seconds
end

-- Returns a step for one tally, which also returns the hits that it held
-- before, and a function that tells when the tallies it made have expired.
local function tallies(limit, ceiling)
  local seconds, slides = limit.seconds, limit.algorithm ~= FIXED_WINDOW
  local start, finish = frame(limit, floor(now / 1e6))
  local tickLength = floor(seconds * 1e6 / 4294967296) + 1
  local latest = start

  local function tickOf(from, at)
    return slides and floor(max(at - from * 1e6, 0) / tickLength) or 0
  end
  local nowTick = tickOf(start, now)

  local function add(hits, first, last, amount, tick)
    local sum = hits + amount
    if sum > ceiling and amount > 0 then
      sum = max(hits, ceiling)
    end
    if sum <= 0 then
      return 0, 0, 0
    end
    return sum, hits == 0 and tick or first, amount > 0 and tick > last and tick or last
  end

  local function step(value, action, amount, room, origin, fits)
    local from, hits, first, last, oldHits, oldFirst, oldLast = start, 0, 0, 0, 0, 0, 0
    local tick, weight, changed = nowTick, 0, false
    if value then
      from, hits, first, last, oldHits, oldFirst, oldLast = unpack(TALLY, value)
      if from ~= start then
        if from > start and hits + oldHits > 0 then
          from, changed = finish, from > finish
          tick, latest = 0, finish
        elseif slides and from == start - seconds then
          from, hits, first, last, oldHits, oldFirst, oldLast = start, 0, 0, 0, hits, first, last
        else
          from, hits, first, last, oldHits, oldFirst, oldLast = start, 0, 0, 0, 0, 0, 0
        end
      end
      if tick < oldLast then
        weight = tick <= oldFirst and oldHits or max(1, floor(oldHits * (oldLast - tick) / (oldLast - oldFirst)))
      end
    end
    local used = hits + weight

    if action < REFUND then
      if fits == nil then
        fits = used <= room
      end
      if amount > 0 and (fits or action == COUNT) then
        hits, first, last = add(hits, first, last, amount, tick)
        changed = true
      end
    elseif action == REFUND then
      local rest = max(amount - hits, 0)
      hits, first, last = add(hits, first, last, -amount, 0)
      oldHits, oldFirst, oldLast = add(oldHits, oldFirst, oldLast, rest >= weight and -oldHits or -rest, 0)
      fits, changed = true, true
    else
      local at = min(origin, now)
      if at >= from * 1e6 or from > start then
        hits, first, last = add(hits, first, last, amount, tickOf(from, at))
      elseif slides and at >= (from - seconds) * 1e6 then
        oldHits, oldFirst, oldLast = add(oldHits, oldFirst, oldLast, amount, tickOf(from - seconds, at))
      end
      fits, changed = true, true
    end
    local state = pack(TALLY, from, hits, first, last, oldHits, oldFirst, oldLast)
    return state, fits, changed and state, used
  end

  local function expiry()
    local _, over = frame(limit, latest)
    return (slides and over + seconds or over) * 1e6
  end

  return step, expiry
end

-- Puts a tally of owed cost beside any step that counts admitted hits. Returns a
-- step over both values, and a function that tells when that tally has expired.
local function owing(limit, admit)
  local tally, expiry = tallies(limit, limit.capacity)

  local function step(admitted, owed, action, amount, room, origin, fits)
    local owedNow, _, moved, debt = tally(owed, TRY, 0, 0)
    if action == REFUND then
      owedNow, amount = tally(owed, REFUND, amount), max(amount - debt, 0)
    elseif action < REPORT then
      room = room - debt
    end
    local changed
    admitted, fits, changed = admit(admitted, action, amount, room, origin, fits)
    if action == REPORT and not fits then
      owedNow, _, changed = tally(owed, COUNT, amount, -1)
    end
    return admitted, owedNow:find('[^%z]', 5) and owedNow or '', fits, changed or moved, debt
  end

  return step, expiry
end

local function window(limit)
  local admit, expiry = tallies(limit, MAX_HITS)
  local both, owedExpiry, ttl

  local function step(value, action, amount, room, origin, fits)
    local owes = value and #value > TALLY_SIZE
    if not owes and action ~= REPORT then
      return admit(value, action, amount, room, origin, fits)
    end
    if not both then
      both, owedExpiry = owing(limit, admit)
    end
    local admitted, owed, changed
    admitted, owed, fits, changed = both(value, owes and value:sub(TALLY_SIZE + 1), action, amount, room, origin, fits)
    local state = admitted .. owed
    return state, fits, changed and state
  end

  local function save(key, value)
    ttl = ttl or millisUntil(max(expiry(), both and owedExpiry() or 0))
    call('SET', key, value, 'PX', ttl)
  end

  return step, save
end
