-- Decides a batch of calls. The files of this folder are joined into one script,
-- the twin of limiter.Decide and its counters; batch.go packs the arguments.
--
-- Each algorithm is a function that takes a limit and returns two:
--
--   step(value, action, amount, room, origin, fits, key) -> state, fits, newValue
--     applies one check to a counter's value (false if it has none), and writes
--     nothing. If fits is given, it is the verdict. The state describes the
--     counter afterwards, for the reply; newValue is false if nothing changed.
--   save(key, value)
--     writes a value, with a time to live.

local call, pack, unpack, spread = redis.call, struct.pack, struct.unpack, unpack
local floor, ceil, max, min = math.floor, math.ceil, math.max, math.min

local SLIDING_WINDOW, FIXED_WINDOW, TOKEN_BUCKET, LEAKY_BUCKET, SLIDING_LOG = 1, 2, 3, 4, 5
local TRY, COUNT, REPORT, REFUND, AMEND = 1, 2, 3, 4, 5

local clock = call('TIME')
local now = clock[1] * 1e6 + clock[2]

-- Lua's own conversion keeps 14 digits, too few for a time in microseconds.
local function integer(n)
  return string.format('%d', n)
end

local function millisUntil(at)
  return integer(max(ceil((at - now) / 1e3), 0) + 1)
end
