-- Decides a batch of calls. script.go joins this file and five others into one
-- script, the twin of limiter.Decide and its counters; batch.go packs the arguments.
--
-- Each algorithm is a function that takes a limit and returns these:
--
--   change(value, action, amount, level, origin, key, final) -> value, admitted, owed, write
--     applies an action to a counter's value (false if it has none), and writes
--     nothing. It returns the new value, the usage before the action, and
--     whether the new value must be written: false, IN_PLACE or WHOLE. A final
--     value is only ever written, so in place it may be just the start of one.
--   save(key, value)
--     writes a whole value, with a time to live.
--   describe(value, least, most) -> string
--     abridges a value for the reply. Only a log has it.

-- Lua builds each function, and each variable that one captures, on every call
-- of the script. So what only some batches need is declared where it is used.

local call, pack, unpack, spread = redis.call, struct.pack, struct.unpack, unpack
local floor, ceil, max, min = math.floor, math.ceil, math.max, math.min

local FIXED_WINDOW, LEAKY_BUCKET, SLIDING_LOG = 2, 4, 5 -- as limiter.Algorithm; 1 and 3 are the other window and bucket
local TRY, COUNT, REPORT, REFUND, AMEND = 1, 2, 3, 4, 5 -- what a check asks for
local ADMIT, OWE = 6, 7 -- what the first three come to

-- Overwriting a value of the same size, whose time to live stands, costs Redis less than half as much.
local IN_PLACE, WHOLE = 1, 2

local clock = call('TIME')
local now = clock[1] * 1e6 + clock[2]

-- Lua's own conversion keeps 14 digits, too few for a time in microseconds.
local function integer(n)
  return string.format('%d', n)
end

local function millisUntil(at)
  return integer(max(ceil((at - now) / 1e3), 0) + 1)
end
