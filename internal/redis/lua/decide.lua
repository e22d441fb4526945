-- Decides a batch of calls. It is the twin of limiter.Decide; batch.go packs the
-- arguments, and script.go puts the other files where the "--#" lines are.
--
-- Most batches are single hits that all fit, which step 3 settles with one sum
-- for each counter. Lua builds every function anew on each run, so what the other
-- batches need is declared only in step 4.

local call, pack, unpack, spread = redis.call, struct.pack, struct.unpack, table.unpack or unpack
local floor, ceil, max, min, sub, byte, format = math.floor, math.ceil, math.max, math.min, string.sub, string.byte, string.format

local ADD, GIVE_BACK, REFUND = 2, 3, 4 -- as limiter.Kind
local LEAKY_BUCKET = 4 -- as limiter.Algorithm; format 1 has strings for the algorithms up to this one

-- A value is a header, then the extra fields if its tag says so, then its algorithm's tail.
local PLAIN, EXTRA = 0xF2, 0xF3
local HEADER = '<bI7dBI4I7' -- 28 bytes: balance, written, amount; tag, expiry in seconds, since
local EXTRAS = '<I2I4I7I7d' -- 28 bytes: announced, until when in seconds, banned until, restored, restored hits

-- A log or a meter has a companion key. For each counter there is that key's place and the offset of a meter's row in it.
local COMPANION, ROW = '<HI4', '<Hc0'

-- KEYS has `base` keys before the counters; own and last are the places of two receipts among them.
local keys, head, demands, companions = KEYS, ARGV[1], ARGV[2], ARGV[5]
local base, own, last, count, serial, lastSerial, trusted, beforeLoss, now, cancel, renew, inspect, doubt, shared, sinceFormat1, limitsAt =
  unpack('<BBBHI7I7I7I7I7BBBBBI7', head)

local clock = redis.pcall('TIME') -- where scripts may not ask, the caller's time stands
if clock[1] then
  now = clock[1] * 1e6 + clock[2]
end

-- 1. A script runs once. If its receipt is there already, that is the answer.
local found = call('MGET', spread(keys, 1, base + count))
local RECEIPT = '<I6I7BBI2' -- 17 bytes: serial number, time, cancelled, data was lost; the length of the verdicts that follow
local receipt, lost = found[own], 0
if receipt and #receipt >= 17 and unpack('<I6', receipt) >= serial then
  found[base + count + 1] = receipt
  return found
end
-- If the receipt of the last script that was answered is gone, so are its writes.
-- A later script may have taken its place, and then says whether it found it gone.
if last > 0 then
  local written, _, _, wasGone = 0
  if found[last] and #found[last] >= 17 then
    written, _, _, wasGone = unpack(RECEIPT, found[last])
  end
  if written < lastSerial or written > lastSerial and wasGone == 1 then
    lost, doubt, trusted = 1, 1, beforeLoss
  end
end

-- 2. Each algorithm's file takes a limit's numbers, and returns this function:
--
--   change(amount, at, value, pos, t, op, n, origin, c, detail, since) -> used, amount, front, rest, keep
--
-- It is given a counter (the header's amount and time, and a tail that starts at
-- value[pos]), and applies op with the amount n, which was charged at origin. t is
-- the counter's own time. It returns the usage before, the new amount, the new tail
-- as front followed by value from rest on, and until when the counter must be kept.
--
-- c (see counters.lua) and detail (the rest of a limiter change) are nil in
-- step 3, where an algorithm may decline by returning nothing. since is when the
-- record began. The function writes nothing.
local function algorithm(id, months, width, rate, horizon, period)
  --#algorithms
end

local LIMIT = '<BBBI7ddI7dI4I4I4I4' -- 57 bytes, as limiter.Bounds; the edges are in seconds

-- Returns a function that gives the start and end of the fixed window that holds a time.
local function periods(width, before, start, finish, after)
  before, start, finish, after = before * 1e6, start * 1e6, finish * 1e6, after * 1e6
  assert(after == 0 or before <= now and now < after, "Redis's clock is a whole window away from the server's")
  return function(at)
    if after == 0 then
      return at - at % width, at - at % width + width
    elseif at >= finish then
      return finish, after
    elseif at >= start then
      return start, finish
    end
    return before, start
  end
end

-- Growing a table is dear, so tables start with the places that they usually need.
local changes, mayBeOld = { nil, nil, nil, nil }, { nil, nil, nil, nil } -- mayBeOld: a key of format 1 may not have expired yet
for l = 1, (#head - limitsAt + 1) / 57 do
  local id, _, months, width, rate, _, horizon, _, before, start, finish, after = unpack(LIMIT, head, limitsAt + (l - 1) * 57)
  changes[l] = algorithm(id, months == 1, width, rate, horizon, periods(width, before, start, finish, after))
  mayBeOld[l] = id <= LEAKY_BUCKET and sinceFormat1 < 3 * max(width, horizon) + 10e6
end

-- A demand is what the batch asks of a counter: its limit, its single hits under charge: auto,
-- the amount, and the most usage at which that fits, which is negative if its checks are
-- more than plain hits. Unpacking is dear, so counters with equal demands share one.
-- Its fifth place is for the first new counter that has it.
local demandOf, distinct = { unpack('<' .. string.rep('H', count), demands) }, { nil, nil, nil, nil }
for d = 1, (#demands - 2 * count) / 20 do
  local l, singles, asked, room = unpack('<HHdd', demands, 2 * count + d * 20 - 19)
  distinct[d] = { l, singles, asked, room, false }
end

-- Returns the name that a counter's key has in format 1. It ends in B, R, h or x, and that in the letter before.
local function formerName(key)
  local final = byte(key, -1)
  return sub(key, 1, -2) .. (final == 66 and 'A' or final == 82 and 'Q' or final == 104 and 'g' or 'w')
end

-- 3. Charge each counter all that the batch asks of it. A counter that has room gets
-- its usage before, and a value. An expiry means that the value is written whole.
local none, patches, allSettled = {}, {}, doubt + shared == 0
local values, expiries, useds = { spread(none, 1, count) }, { spread(none, 1, count) }, { spread(none, 1, count) }
local unknowns, unknown, formerNames = 0, nil, nil -- of the counters that may be in format 1
for k = 1, allSettled and count or 0 do
  local demand, value = distinct[demandOf[k]], found[base + k]
  local balance, at, amount, tag, expires, since, pos, extras, plain
  if not value then
    if mayBeOld[demand[1]] then
      if unknowns == 0 then
        unknown, formerNames = { spread(none, k, count) }, { spread(none, k, count) }
      end
      unknowns = unknowns + 1
      unknown[unknowns], formerNames[unknowns] = k, formerName(keys[base + k])
    end
    value, balance, at, amount, tag, expires, since, pos, plain = '', 0, now, 0, PLAIN, 0, now, 29, true
  elseif #value >= 28 then
    balance, at, amount, tag, expires, since, pos = unpack(HEADER, value)
    plain = at <= now and now < expires * 1e6 and amount >= 0
    if tag == EXTRA and #value >= 56 then
      local announced, announcedUntil, bannedUntil = unpack(EXTRAS, value, pos)
      plain = plain and bannedUntil <= now and (announced == 0 or announcedUntil * 1e6 <= now)
      extras, pos = sub(value, 29, 56), 57
    elseif tag ~= PLAIN then
      plain = false
    end
  end

  local twin = value == '' and plain and demand[5]
  if twin then -- new counters with one demand get the same value
    useds[k], values[k], expiries[k] = 0, values[twin], expiries[twin]
  else
    local asked, room, ok, used, front, rest, keep = demand[3], demand[4]
    if plain and room >= 0 then
      ok, used, amount, front, rest, keep = pcall(changes[demand[1]], amount, at, value, pos, now, ADD, asked, now, nil, nil, since)
    end
    if not (ok and used and used <= room) then
      allSettled = false
    elseif asked == 0 then
      useds[k] = used
    else
      local singles = demand[2]
      if balance < 0 then -- see evidence.go
        local doubled = min(singles, ceil(-balance / 2))
        balance, singles = balance + 2 * doubled, singles - doubled
      end
      balance, useds[k] = balance + singles > 127 and 127 or balance + singles, used
      -- Overwriting the front of a value whose expiry stands costs Redis less than half as much.
      if keep > expires * 1e6 or pos + #front ~= rest then
        expires = keep > expires * 1e6 and min(ceil(keep / 1e6), 2 ^ 32 - 1) or expires
        values[k], expiries[k] = pack(HEADER, balance, now, amount, tag, expires, since) .. (extras or '') .. front .. sub(value, rest), expires
        if value == '' then
          demand[5] = k
        end
      elseif front ~= '' then
        values[k] = pack(HEADER, balance, now, amount, tag, expires, since) .. (extras or '') .. front
      else
        -- Packing is dear, and callers with as many hits get the same bytes.
        local same = amount < 2 ^ 40 and amount % 1 == 0 and amount * 256 + balance
        local patch = same and patches[same]
        if not patch then
          patch = pack('<bI7d', balance, now, amount)
          patches[same] = patch
        end
        values[k] = patch
      end
    end
  end
end

if unknowns > 0 then
  local old = redis.pcall('MGET', spread(formerNames, 1, unknowns))
  for i = 1, #old do
    if old[i] then
      useds[unknown[i]], allSettled = nil, false
    end
  end
end

-- 4. Otherwise make the corrections, and go through the calls in order.
local verdicts, unreadable, saveOthers = '', 0, nil
if not allSettled then
  --#format1
  --#counters
  --#corrections
  --#calls
  correct(ARGV[4] or '')
  verdicts = decideCalls(ARGV[3])
  saveOthers = finish()
end

-- 5. Write. A Redis that is out of memory refuses a script only at its first write.
if own > 0 then
  local overwrite = receipt and renew == 0
  receipt = pack(RECEIPT, serial, now, cancel, lost, #verdicts) .. verdicts
  if overwrite then
    call('SETRANGE', keys[own], '0', receipt)
  else
    call('SET', keys[own], receipt, 'PX', '86400000')
  end
  found[own], found[last] = false, false
else
  receipt = pack(RECEIPT, 0, now, 0, 0, #verdicts) .. verdicts
end

local lastExpiry, ttl
for k = 1, count do
  local value, expires = values[k], expiries[k]
  if expires then
    if expires ~= lastExpiry then
      lastExpiry, ttl = expires, format('%d', ceil((expires * 1e6 - now) / 1e3))
    end
    call('SET', keys[base + k], value, 'PX', ttl)
    if companions and not found[base + k] then
      local list, row = unpack(COMPANION, companions, k * 6 - 5)
      if row > 0 then -- a new meter
        call('ZADD', keys[list], '0', (unpack(ROW, companions, row)))
      end
    end
  elseif value then
    call('SETRANGE', keys[base + k], '0', value)
  end
end
if saveOthers then
  saveOthers()
end

-- 6. The reply has the counters as the calls found them, from which Go works out
-- each call's answer; then the receipt; then, at times, what Redis says of itself.
found[base + count + 1] = receipt
if inspect + lost + unreadable > 0 then
  local function info(section, field)
    local text = inspect + lost > 0 and redis.pcall('INFO', section)
    return type(text) == 'string' and string.match(text, field .. ':(%w+)') or '-'
  end
  found[base + count + 2] = format('%d %s %s', unreadable, info('server', 'run_id'), info('stats', 'evicted_keys'))
end
return found
