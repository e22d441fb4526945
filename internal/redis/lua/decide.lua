local LIMIT, LIMIT_SIZE = '<BBIIddd', 34 -- algorithm, mondays, seconds, months, rate, capacity, horizon
local COUNTER, COUNTER_SIZE = '<Hdd', 26 -- limit, amount asked, room for it; then the most room of any check
local CORRECTION, CORRECTION_SIZE = '<HBddd', 27 -- key, action, amount, level, origin

local keys, limits, counters, corrections, checks = KEYS, ARGV[1], ARGV[2], ARGV[3], ARGV[4]

local changes, saves, describes, capacities = {}, {}, {}, {}
for n = 1, #limits / LIMIT_SIZE do
  local algorithm, mondays, seconds, months, rate, capacity, horizon = unpack(LIMIT, limits, (n - 1) * LIMIT_SIZE + 1)
  local family = algorithm <= FIXED_WINDOW and window or algorithm == SLIDING_LOG and slidingLog or bucket
  capacities[n], changes[n], saves[n], describes[n] = capacity, family({
    algorithm = algorithm, mondays = mondays, seconds = seconds, months = months,
    rate = rate, capacity = capacity, horizon = horizon,
  })
end

local function counter(k)
  return unpack(COUNTER, counters, (k - 1) * COUNTER_SIZE + 1)
end

local function overwrite(key, value)
  call('SETRANGE', key, '0', value)
end

-- 1. Refunds and amendments come first, and always apply.
local found = call('MGET', spread(keys))
local corrected = {} -- for each such key, how to save it
for at = 1, #corrections, CORRECTION_SIZE do
  local k, action, amount, level, origin = unpack(CORRECTION, corrections, at)
  local l = counter(k)
  found[k] = changes[l](found[k], action, amount, level, origin, keys[k])
  corrected[k] = saves[l]
end

-- 2. Charge each counter all that the batch asks of it. Most have room for that.
local values, writers = {}, {}
local contended -- the usage of those that do not
for k = 1, #keys do
  local l, asked, room = unpack(COUNTER, counters, (k - 1) * COUNTER_SIZE + 1)
  local value, admitted, owed, write = changes[l](found[k], ADMIT, asked, 0, 0, keys[k], not corrected[k])
  values[k], writers[k] = value, corrected[k] or write and (write == IN_PLACE and overwrite or saves[l])
  if admitted + owed > room then
    contended = contended or {}
    contended[k] = { admitted = admitted, owed = owed, mostOwed = max(owed, capacities[l]) }
  end
end

-- 3. If any has not, go through the calls in order, and charge again what comes out differently.
local unfit = {}
if contended then
  local spent, owes
  spent, owes, unfit = decideCalls(checks, contended)
  for k = 1, #keys do
    local l, asked = counter(k)
    if (spent[k] or 0) ~= asked or owes[k] then
      local value, _, _, write = changes[l](found[k], ADMIT, spent[k] or 0, 0, 0, keys[k])
      values[k], writers[k] = value, corrected[k] or write and saves[l]
    end
    if owes[k] then
      values[k], writers[k] = changes[l](values[k], OWE, owes[k], 0, 0, keys[k]), saves[l]
    end
  end
end

-- 4. The reply has the counters as the calls found them, from which Go works out each call's answer.
if next(describes) then
  for k = 1, #keys do
    local l, asked, room, after = counter(k)
    if describes[l] then
      local value, _, owed = changes[l](found[k], ADMIT, 0, 0, 0, keys[k])
      found[k] = describes[l](value, room - asked - owed, (unpack('<d', counters, after)))
    end
  end
end

-- 5. Nothing was written until now, so an error above leaves no trace.
for k = 1, #keys do
  local write = writers[k]
  if write then
    write(keys[k], values[k])
  end
end

return { now, found, unfit }
