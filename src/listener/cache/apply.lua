-- Makes changes and moves the position in the hash KEYS[1], unless another run has come between.
-- ARGV is runs (an action, a count, and that many arguments), then: epoch, from, to, ttl, misses.
-- Returns the numbers of duplicates and of misses.
local call, arguments, state = redis.call, ARGV, KEYS[1]
local runs_end = #arguments - 5
local epoch, from, to, ttl, misses = unpack(arguments, runs_end + 1)
local duplicates = 0
misses = tonumber(misses)

local held = call('HMGET', state, 'epoch', 'position')
if held[1] ~= epoch or held[2] ~= from then
  return redis.error_reply('FENCED the position has changed')
end

local expiry = ttl == '0' and {} or { 'EX', ttl }
local actions = {}

local function set(at, condition)
  return call('SET', arguments[at], arguments[at + 1], condition, unpack(expiry))
end

function actions.put(first, last)
  if ttl == '0' then
    return call('MSET', unpack(arguments, first, last))
  end
  for at = first, last, 2 do
    call('SETEX', arguments[at], ttl, arguments[at + 1])
  end
end

function actions.add(first, last)
  if ttl == '0' and call('MSETNX', unpack(arguments, first, last)) == 1 then
    return
  end
  for at = first, last, 2 do
    if not set(at, 'NX') then
      call('UNLINK', arguments[at])
      duplicates = duplicates + 1
    end
  end
end

function actions.replace(first, last)
  if ttl == '0' then
    local keys, count = {}, 0
    for at = first, last, 2 do
      count = count + 1
      keys[count] = arguments[at]
    end
    if call('EXISTS', unpack(keys)) == count then
      return actions.put(first, last)
    end
  end
  for at = first, last, 2 do
    if not set(at, 'XX') then
      misses = misses + 1
    end
  end
end

function actions.remove(first, last)
  call('UNLINK', unpack(arguments, first, last))
end

function actions.record(first)
  call('HSETNX', state, arguments[first], '')
end

function actions.forget(first)
  call('HDEL', state, arguments[first])
end

function actions.lost(first)
  call('HSET', state, 'lost', arguments[first])
end

local at = 1
while at <= runs_end do
  local last = at + 1 + tonumber(arguments[at + 1])
  actions[arguments[at]](at + 2, last)
  at = last + 1
end

if to ~= from then
  call('HSET', state, 'position', to)
end
if duplicates + misses > 0 then
  call('HINCRBY', state, 'duplicates', duplicates)
  call('HINCRBY', state, 'misses', misses)
end
return { duplicates, misses }
