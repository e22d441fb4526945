-- The registry of backend instances. KEYS[1] is one hash, so that it is lost
-- whole or not at all. A field "service address" holds "capacity lease end", in
-- milliseconds; fields without a space are the registry's own.
--
-- Leases run on a clock of their own, which follows Redis's while replicas keep
-- calling. Time in which none called, so that nobody could renew, barely counts.
--
-- ARGV is an action, the most services and instances, and the action's arguments:
--   renew FIELD TERMS                       -> UNCHANGED, CHANGED or FULL
--   remove FIELD                            -> UNCHANGED or CHANGED
--   read VERSION EPOCH CLOCK                -> epoch, version, clock and, unless VERSION is current, each "FIELD TERMS"
--   restore VERSION FIELD TERMS...          -> as read
-- TERMS is "capacity lease". VERSION, EPOCH and CLOCK are those of the caller's last read.
local UNCHANGED, CHANGED, FULL = 0, 1, 2
local LONGEST_STEP, TIME_TO_LIVE = 500, '86400000'

local call, key, action = redis.call, KEYS[1], ARGV[1]
local maxServices, maxInstances = tonumber(ARGV[2]), tonumber(ARGV[3])

local own = call('HMGET', key, 'epoch', 'version', 'clock', 'seen', 'due', 'restored')

-- A Redis that has come back from an old snapshot knows less than the replicas do.
-- An epoch is the time at which the hash was made.
local function isBehind(readEpoch, readClock)
  if own[1] == readEpoch then
    return own[3] + LONGEST_STEP < tonumber(readClock)
  end
  return own[1] and tonumber(own[1]) < (tonumber(readEpoch) or 0)
end

if action == 'read' and isBehind(ARGV[5], ARGV[6]) then
  call('DEL', key)
  own = {}
end

local epoch, version, restored = own[1] or '', own[2] or '', own[6]
local due = tonumber(own[5]) or 0 -- no lease ends before this; 0 if there is none

local time = call('TIME')
local now, stamp = time[1] * 1000 + math.floor(time[2] / 1000), string.format('%s.%06d', time[1], time[2])
local clock = (tonumber(own[3]) or 0) + math.min(math.max(now - (tonumber(own[4]) or now), 0), LONGEST_STEP)
local dirty = due > 0

local function integer(n)
  return string.format('%d', n)
end

local function changed()
  version, dirty = stamp .. '.' .. redis.sha1hex(version):sub(1, 8), true
  return CHANGED
end

local function eachInstance(visit)
  local all = call('HGETALL', key)
  for i = 1, #all, 2 do
    if all[i]:find(' ', 1, true) then
      local terms, ends = all[i + 1]:match('^(.*) (%d+)$')
      visit(all[i], terms, tonumber(ends))
    end
  end
end

local function watch(ends)
  due = due > 0 and math.min(due, ends) or ends
end

local function expire()
  due = 0
  eachInstance(function(field, _, ends)
    if ends > clock then
      watch(ends)
    else
      call('HDEL', key, field)
      changed()
    end
  end)
end

local census

-- admit counts a new instance in, if there is room for it.
local function admit(field)
  if not census then
    census = { instances = 0, services = 0, has = {} }
    eachInstance(admit)
  end
  local service = field:match('^%S+')
  local services = census.services + (census.has[service] and 0 or 1)
  if census.instances >= maxInstances or services > maxServices then
    return false
  end
  census.instances, census.services, census.has[service] = census.instances + 1, services, true
  return true
end

local function renew(field, terms)
  local old = call('HGET', key, field)
  if not old and not admit(field) then
    return FULL
  end
  local ends = clock + terms:match('%d+$')
  call('HSET', key, field, terms .. ' ' .. integer(ends))
  watch(ends)
  return old and old:match('^(.*) ') == terms and UNCHANGED or changed()
end

-- Only the first replica restores: a later one would bring back instances that have left since.
local function restore()
  call('HSET', key, 'restored', '1')
  changed()
  for i = 5, #ARGV, 2 do
    if call('HEXISTS', key, ARGV[i]) == 0 then
      renew(ARGV[i], ARGV[i + 1])
    end
  end
end

if dirty then
  -- Writing first makes this fail wherever renewing would: out of memory, or read-only.
  call('HSET', key, 'seen', integer(now))
  if clock >= due then
    expire()
  end
end

local result
if action == 'renew' then
  result = renew(ARGV[4], ARGV[5])
elseif action == 'remove' then
  result = call('HDEL', key, ARGV[4]) == 1 and changed() or UNCHANGED
elseif action == 'restore' and not restored then
  restore()
end

if dirty then
  epoch = own[1] or stamp
  call('HSET', key, 'epoch', epoch, 'version', version, 'clock', integer(clock), 'seen', integer(now), 'due', integer(due))
  call('PEXPIRE', key, TIME_TO_LIVE)
end
if result then
  return result
end

local listing = { epoch, version, integer(clock) }
if version ~= ARGV[4] then
  eachInstance(function(field, terms)
    listing[#listing + 1] = field .. ' ' .. terms
  end)
end
return listing
