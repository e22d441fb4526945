-- A bucket's value is the time of its level, the time when it is full again,
-- the level, and what is owed if anything is.
local function bucket(limit)
  local BUCKET, BUCKET_SIZE, OWING_BUCKET = '<I7I7d', 22, '<I7I7dd'
  local rate, capacity, horizon = limit.rate, limit.capacity, limit.horizon

  local function change(value, action, amount, charged, origin)
    local full, level, owed, moved = 0, 0, 0, false
    if value then
      local at
      if #value == BUCKET_SIZE then
        at, full, level = unpack(BUCKET, value)
      else
        at, full, level, owed = unpack(OWING_BUCKET, value)
      end
      if now < at and level + owed > 0 then -- the clock stepped back
        full, moved = full - (at - now), true
      elseif now >= full then
        level, owed = 0, 0
      else
        level = level - (now - at) * rate
        if level < 0 then
          level, owed = 0, max(owed + level, 0)
        end
      end
    end
    local used, debt = level, owed

    if action == ADMIT then
      level = level + amount
    elseif action == OWE then
      owed = min(owed + amount, max(owed, capacity))
    elseif action == REFUND then
      level, owed = max(level + min(owed - amount, 0), 0), max(owed - amount, 0)
    else
      local drained = max(now - origin, 0) * rate
      local unpaid = max(charged - drained, 0)
      if amount > 0 then
        level = level + max(amount - drained, 0)
      elseif limit.algorithm ~= LEAKY_BUCKET or level <= unpaid then
        level = max(level - min(-amount, unpaid), 0)
      end
    end

    local write = moved and WHOLE
    if amount ~= 0 then
      -- The key lives to the end of the second in which the bucket is full.
      local expires = full + -full % 1e6
      full = level + owed > 0 and now + min(ceil((level + owed) / rate), horizon) or 0
      write = write or (value and full <= expires and owed == 0 and #value == BUCKET_SIZE) and IN_PLACE or WHOLE
    end
    return pack(owed > 0 and OWING_BUCKET or BUCKET, now, full, level, owed), used, debt, write
  end

  local ttls = {} -- a batch needs few

  local function save(key, value)
    local full = unpack('<I7', value, 8)
    local expires = full + -full % 1e6
    ttls[expires] = ttls[expires] or millisUntil(expires)
    call('SET', key, value, 'PX', ttls[expires])
  end

  return change, save
end
