-- Changes to a counter other than a charge, the twins of those in usage.go and evidence.go.

local function evidenceExpiry()
  return ceil((now + 15 * 60e6) / 60e6) * 60e6
end

local function announced(c)
  return now < c.announcedUntil * 1e6 and c.announced or 0
end

local function announce(c, reports)
  c.announced, c.changed = min(max(announced(c) + reports, 0), 65535), true
  if reports > 0 then
    c.announcedUntil = evidenceExpiry() / 1e6
    keep(c, evidenceExpiry())
  end
end

local function ban(c, untilTime)
  c.bannedUntil, c.changed = max(c.bannedUntil, untilTime), true
  keep(c, untilTime)
end

local function takeOff(c, op, n, origin, detail)
  if not c.limit.durable then
    return apply(c, op, n, origin, detail)
  end
  local surplus = n / c.limit.hitSize - restorable(c)
  apply(c, op, n, origin, detail)
  surplus = surplus + restorable(c)
  if surplus >= 0.5 then
    c.restored, c.restoredHits = c.restored + 1, c.restoredHits + surplus
    keep(c, now + 60e6)
  end
end

local function correct(corrections)
  local RESET, ANNOUNCE, BAN, RESTORE = 5, 6, 7, 8
  local pos = 1
  while pos <= #corrections do
    local detail, k, kind, n, origin, restoredIf, restoredThen, restoredHits = {}
    k, kind, n, origin, detail.from, detail.to, detail.level, detail.slot, restoredIf, restoredThen, restoredHits, pos =
      unpack('<I2BdI7I7I7dI7I7I7d', corrections, pos)
    local c = opened[k] or open(k)
    if kind == RESTORE then
      if c.restored == restoredIf then
        c.restored, c.restoredHits = restoredThen, restoredHits
        if n < 0 then
          takeOff(c, GIVE_BACK, -n, origin, detail)
        else
          apply(c, ADD, n, origin, detail)
        end
        keep(c, now + c.limit.width)
      end
    elseif kind == RESET then -- n is the length of the limit's ban
      empty(c)
      c.balance, c.announced, c.announcedUntil, c.bannedUntil, c.restored, c.restoredHits = 0, 0, 0, 0, c.at, 0
      apply(c, ADD, 0)
      keep(c, now + max(c.limit.width, n))
    elseif kind == REFUND then
      takeOff(c, REFUND, n, origin, detail)
    elseif kind == ANNOUNCE then
      announce(c, n)
      apply(c, ADD, 0)
    elseif kind == BAN then
      ban(c, detail.to)
      apply(c, ADD, 0)
    else
      apply(c, kind, n, origin, detail)
    end
  end
end
