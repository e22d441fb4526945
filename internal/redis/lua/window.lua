-- A window counter's value is a tally of admitted hits, followed by a tally of
-- owed cost if there is any. A tally is its window's start in seconds, then
-- hits, last tick and first tick for that window and for the one before.
local TALLY, TALLY_SIZE = '<IIIIIII', 28

-- Returns the start and end, in seconds, of the window that holds a second.
local function frame(limit, second)
  if limit.months > 0 then
    local function monthStart(monthsSinceEpoch)
      -- Counting years from March puts the leap day last.
      local months = 1970 * 12 - 2 + monthsSinceEpoch
      local year, month = floor(months / 12), months % 12
      local days = year * 365 + floor(year / 4) - floor(year / 100) + floor(year / 400) + floor((153 * month + 2) / 5)
      return (days - 719468) * 86400
    end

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

-- Returns the change function of one tally, and a function that tells when the
-- tallies that it made have expired.
local function tallies(limit, ceiling)
  local seconds, slides = limit.seconds, limit.algorithm ~= FIXED_WINDOW
  local start, finish = frame(limit, floor(now / 1e6))
  local tickLength = floor(seconds * 1e6 / 2 ^ 32) + 1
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

  -- Packing is dear, and callers with as many hits get the same bytes.
  local firstValues, patches = {}, {}

  local function change(value, action, amount, _, origin, _, final)
    if not value and action == ADMIT and firstValues[amount] then
      return firstValues[amount], 0, 0, amount > 0 and WHOLE
    end
    local from, hits, first, last, oldHits, oldFirst, oldLast = start, 0, 0, 0, 0, 0, 0
    local tick, weight, write, moved = nowTick, 0, WHOLE, false
    if value then
      from, hits, last, first, oldHits, oldLast, oldFirst = unpack(TALLY, value)
      if from == start then
        write = IN_PLACE
      elseif from > start and hits + oldHits > 0 then -- the clock stepped back
        from, moved, tick, latest = finish, from > finish, 0, finish
      elseif slides and from == start - seconds then
        from, hits, first, last, oldHits, oldFirst, oldLast = start, 0, 0, 0, hits, first, last
      else
        from, hits, first, last, oldHits, oldFirst, oldLast = start, 0, 0, 0, 0, 0, 0
      end
      if tick < oldLast then
        weight = tick <= oldFirst and oldHits or max(1, floor(oldHits * (oldLast - tick) / (oldLast - oldFirst)))
      end
    end
    local used = hits + weight

    if action == ADMIT then
      hits, first, last = add(hits, first, last, amount, tick)
      write = (amount > 0 or moved) and write
      if final and write == IN_PLACE and last == tick and (first < tick or not slides) then
        patches[hits] = patches[hits] or pack('<III', from, hits, last)
        return patches[hits], used, 0, write
      end
    elseif action == REFUND then
      local rest = max(amount - hits, 0)
      hits, first, last = add(hits, first, last, -amount, 0)
      oldHits, oldFirst, oldLast = add(oldHits, oldFirst, oldLast, rest >= weight and -oldHits or -rest, 0)
    else
      local at = min(origin, now)
      if at >= from * 1e6 or from > start then
        hits, first, last = add(hits, first, last, amount, tickOf(from, at))
      elseif slides and at >= (from - seconds) * 1e6 then
        oldHits, oldFirst, oldLast = add(oldHits, oldFirst, oldLast, amount, tickOf(from - seconds, at))
      end
    end
    local packed = pack(TALLY, from, hits, last, first, oldHits, oldLast, oldFirst)
    if not value and action == ADMIT then
      firstValues[amount] = packed
    end
    return packed, used, 0, write
  end

  local function expiry()
    local _, over = frame(limit, latest)
    return (slides and over + seconds or over) * 1e6
  end

  return change, expiry
end

-- Puts a tally of owed cost beside a change function that counts admitted hits.
-- Returns a change function that takes and returns both values, the owed one ''
-- when empty, and a function that tells when that tally has expired.
local function owing(limit, changeAdmitted)
  local changeOwed, expiry = tallies(limit, limit.capacity)

  local function change(admitted, owed, action, amount, level, origin)
    local ofOwed = action == OWE or action == REFUND
    local tally, debt, _, writeOwed = changeOwed(owed ~= '' and owed, action == REFUND and REFUND or ADMIT, ofOwed and amount or 0)
    if action == OWE then
      action, amount = ADMIT, 0
    elseif action == REFUND then
      amount = max(amount - debt, 0)
    end
    local value, used, _, write = changeAdmitted(admitted, action, amount, level, origin)
    return value, tally:find('[^%z]', 5) and tally or '', used, debt, (write or writeOwed) and WHOLE
  end

  return change, expiry
end

local function window(limit)
  local changeAdmitted, expiry = tallies(limit, 2 ^ 32 - 1)
  local changeBoth, owedExpiry, ttl

  local function change(value, action, amount, level, origin, key, final)
    if action ~= OWE and (not value or #value == TALLY_SIZE) then
      return changeAdmitted(value, action, amount, level, origin, key, final)
    end
    if not changeBoth then
      changeBoth, owedExpiry = owing(limit, changeAdmitted)
    end
    local admitted, owed, used, debt, write =
      changeBoth(value, value and value:sub(TALLY_SIZE + 1) or '', action, amount, level, origin)
    return admitted .. owed, used, debt, write
  end

  local function save(key, value)
    ttl = ttl or millisUntil(max(expiry(), changeBoth and owedExpiry() or 0))
    call('SET', key, value, 'PX', ttl)
  end

  return change, save
end
