-- A bucket's value is the time of its level, the time when it is full again,
-- the level, and what is owed if anything is.
local BUCKET, BUCKET_SIZE, OWING_BUCKET = '<I7I7d', 22, '<I7I7dd'

local function bucket(limit)
  local rate, capacity, horizon = limit.rate, limit.capacity, limit.horizon

  local function step(value, action, amount, room, origin, fits)
    local full, level, owed, moved = 0, 0, 0, false
    if value then
      local at
      if #value == BUCKET_SIZE then
        at, full, level = unpack(BUCKET, value)
      else
        at, full, level, owed = unpack(OWING_BUCKET, value)
      end
      if now < at and level + owed > 0 then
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

    local charged = true
    if action < REFUND then
      if fits == nil then
        fits = (action == REPORT and level or level + owed) <= room
      end
      if amount == 0 or action == TRY and not fits then
        charged = false
      elseif fits or action == COUNT then
        level = level + amount
      else
        owed = min(owed + amount, max(owed, capacity))
      end
    elseif action == REFUND then
      local left = owed - amount
      fits, level, owed = true, max(level + min(left, 0), 0), max(left, 0)
    else
      local drained = max(now - origin, 0) * rate
      local unpaid = max(room - drained, 0)
      if amount > 0 then
        level = level + max(amount - drained, 0)
      elseif limit.algorithm ~= LEAKY_BUCKET or level <= unpaid then
        level = max(level - min(-amount, unpaid), 0)
      end
      fits = true
    end

    if charged then
      full = level + owed > 0 and now + min(ceil((level + owed) / rate), horizon) or 0
    end
    local state = pack(owed > 0 and OWING_BUCKET or BUCKET, now, full, level, owed)
    return state, fits, (charged or moved) and state
  end

  -- Whole seconds, so that a batch needs few of these strings.
  local ttls = {}

  local function save(key, value)
    local seconds = ceil((unpack('<I7', value, 8) - now) / 1e6)
    local ttl = ttls[seconds]
    if not ttl then
      ttl = millisUntil(now + seconds * 1e6)
      ttls[seconds] = ttl
    end
    call('SET', key, value, 'PX', ttl)
  end

  return step, save
end
