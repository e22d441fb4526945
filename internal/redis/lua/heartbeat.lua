-- Notes that a replica of the server is alive, and returns how many are.
-- KEYS[1] is a sorted set of replicas by when they lapse; ARGV is the replica's
-- name and its lease in milliseconds, 0 to leave.
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Adding first makes this fail wherever counting would: out of memory, or read-only.
redis.call('ZADD', KEYS[1], string.format('%d', now + ARGV[2]), ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', now))
redis.call('PEXPIRE', KEYS[1], '60000')
return redis.call('ZCARD', KEYS[1])
