local LIMIT = '<BBIIddd' -- algorithm, mondays, seconds, months, rate, capacity, horizon
local CHECK = '<HHBBHddd' -- key, limit, action, role, descriptor, amount, room, origin
local CHECK_SIZE = 32
local REQUIRED, QUOTA, LAST = 0, 1, 128 -- LAST is added to the role of a call's last check

local limits, checks = ARGV[1], ARGV[2]

local steps, saves = {}, {}
do
  local algorithms = {
    [SLIDING_WINDOW] = window,
    [FIXED_WINDOW] = window,
    [TOKEN_BUCKET] = bucket,
    [LEAKY_BUCKET] = bucket,
    [SLIDING_LOG] = slidingLog,
  }
  local at = 1
  while at <= #limits do
    local l = {}
    l.algorithm, l.mondays, l.seconds, l.months, l.rate, l.capacity, l.horizon, at = unpack(LIMIT, limits, at)
    steps[#steps + 1], saves[#saves + 1] = algorithms[l.algorithm](l)
  end
end

local keys = KEYS
local values = call('MGET', spread(keys))
local savers = {} -- for each key whose value changed, how to save it
local states = {} -- for each check, its counter afterwards
local verdicts = {} -- n for a check that did not fit, -n for one that did but was not admitted
local unfit, oldValues, oldSavers = {}, {}, {}

-- Applies the nth check, the ith of its call. Returns whether it was the last.
local function apply(n, i, verdict)
  local k, l, action, role, _, amount, room, origin = unpack(CHECK, checks, (n - 1) * CHECK_SIZE + 1)
  local value = values[k]
  oldValues[i], oldSavers[i] = value, savers[k]
  local state, fits, newValue = steps[l](value, action, amount, room, origin, verdict, keys[k])
  if newValue then
    values[k], savers[k] = newValue, saves[l]
  end
  return state, fits, role >= LAST
end

-- Decides a call of several checks again, now that some did not fit.
local function reconsider(first, last)
  local parts, over = {}, {}
  for n = first, last do
    local k, _, action, role, descriptor = unpack(CHECK, checks, (n - 1) * CHECK_SIZE + 1)
    parts[n] = { key = k, spends = action < REFUND, role = role % LAST, descriptor = descriptor }
    over[descriptor] = over[descriptor] or unfit[n]
  end
  local refused, hasQuota, quotaLeft = false, false, false
  for n = first, last do
    local role, fits = parts[n].role, not over[parts[n].descriptor]
    refused = refused or role == REQUIRED and not fits
    hasQuota, quotaLeft = hasQuota or role == QUOTA, quotaLeft or role == QUOTA and fits
  end
  refused = refused or hasQuota and not quotaLeft

  for n = last, first, -1 do
    values[parts[n].key], savers[parts[n].key] = oldValues[n - first + 1], oldSavers[n - first + 1]
  end
  for n = first, last do
    local admitted = not (parts[n].spends and (refused or over[parts[n].descriptor]))
    local state = apply(n, 1, admitted)
    if not unfit[n] then
      states[n] = state
      verdicts[#verdicts + 1] = not admitted and -n or nil
    end
  end
end

-- Charge each check that fits, in order, as if its call will pass. Most do.
local first, allFit = 1, true
for n = 1, #checks / CHECK_SIZE do
  local state, fits, last = apply(n, n - first + 1)
  states[n] = state
  if not fits then
    unfit[n], verdicts[#verdicts + 1], allFit = true, n, false
  end
  if last then
    if not allFit and n > first then
      reconsider(first, n)
    end
    first, allFit = n + 1, true
  end
end

-- Nothing was written until now, so an error above leaves no trace.
for k = 1, #keys do
  local save = savers[k]
  if save then
    save(keys[k], values[k])
  end
end

return { now, states, verdicts }
