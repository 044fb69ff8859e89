-- Shuts out runs whose epoch is below ARGV[1]. A new hash KEYS[1] starts at the position ARGV[2], with
-- ARGV[3] events lost. Returns the hash as it was.
local state, epoch = KEYS[1], ARGV[1]
local held = redis.call('HGETALL', state)
if tonumber(redis.call('HGET', state, 'epoch') or 0) > tonumber(epoch) then
  return redis.error_reply('FENCED a later run has taken over')
end
redis.call('HSET', state, 'epoch', epoch, 'format', 1)
if redis.call('HSETNX', state, 'position', ARGV[2]) == 1 then
  redis.call('HSET', state, 'lost', ARGV[3])
end
return held
