-- The twin of meter.go. The amount is the use of the newest period, and the tail its
-- start and end in seconds; then the use, start and end of each earlier one.
-- The companion key is a sorted set that lists the meters of one index by name. It has no
-- time to live, since its meters differ in theirs; lua/meters.lua empties it.
local MAX_PERIODS = 5
local kept = floor(width / 5) * 16

local function decode(used, value, pos)
  assert(#value < pos or (#value - pos + 1) % 16 == 8)
  local list = {}
  while pos <= #value do
    if #list > 0 then
      used, pos = unpack('<d', value, pos)
    end
    local start, finish = unpack('<I4I4', value, pos)
    list[#list + 1], pos = { used = used, start = start * 1e6, finish = finish * 1e6 }, pos + 8
  end
  return list
end

local function find(list, at)
  local place = 1
  while list[place] and list[place].start > at do
    place = place + 1
  end
  return place, list[place] and at < list[place].finish and list[place]
end

local function enlist(c)
  c.save = c.row and function()
    call('ZADD', c.companion, '0', c.row)
  end
end

-- The twin of Usage.Restorable.
local function recent(list)
  local sum = 0
  for _, p in ipairs(list) do
    sum = sum + (p.finish + width > now and p.used or 0)
  end
  return sum
end

return function(amount, _, value, pos, t, op, n, origin, c, detail)
  if c and not c.recent then
    c.recent = function()
      return recent(decode(c.amount, c.tail, 1))
    end
  end
  if op == ADD and origin == t and (#value - pos + 1) % 16 == 8 and #value > pos then
    local start, finish = unpack('<I4I4', value, pos)
    if start * 1e6 <= t and t < finish * 1e6 then
      return amount, amount + n, '', pos, finish * 1e6 + kept
    end
  end
  if not c and value == '' and n > 0 then -- a new meter, which decide.lua lists
    local start, finish = period(t)
    return 0, n, pack('<I4I4', start / 1e6, finish / 1e6), 1, finish + kept
  elseif not c then
    return
  end

  local list = decode(amount, value, pos)
  local _, present = find(list, t)
  local used = present and present.used or 0
  local place, p = find(list, origin)
  if p then
    p.used = max(p.used + (op == ADD and n or -n), 0)
  elseif op == ADD and n > 0 then
    local start, finish = period(origin)
    if detail and detail.to > 0 then
      start, finish = detail.from, detail.to
    end
    table.insert(list, place, {
      used = n, start = max(start, list[place] and list[place].finish or 0), finish = min(finish, place > 1 and list[place - 1].start or finish),
    })
    list[MAX_PERIODS + 1] = nil
    enlist(c)
  end

  local tail = {}
  for i, each in ipairs(list) do
    tail[i] = (i > 1 and pack('<d', each.used) or '') .. pack('<I4I4', each.start / 1e6, each.finish / 1e6)
  end
  return used, list[1] and list[1].used or 0, table.concat(tail), #value + 1, list[1] and list[1].finish + kept or 0
end
