-- Destinations, and the messages that wait for them. Any API may send one, under a lease.

local function load_destination(name)
  local destination = as_table(call('HGETALL', K.DESTINATION .. name))
  return destination.spec and destination or nil
end

-- Long enough for a message that comes on a Friday evening.
local HOLD_SECONDS = 3 * 86400

-- Each step of a message renews the hold on its capture, which no retention group can then delete.
local function hold(id)
  local record = load(id)
  if not record then
    return
  end
  set(record, 'held', time_in(math.min(HOLD_SECONDS, tonumber(record.retention))))
  if record.expires and (record.rotated or tonumber(record.expires) < tonumber(record.held)) then
    schedule_removal(record)
  end
end

local function remove_message(name, id)
  call('ZREM', K.OUTBOX .. name, id)
  call('HDEL', K.MESSAGES .. name, id)
end

local function give_up(name, id)
  remove_message(name, id)
  call('HSET', K.DESTINATION .. name, 'lost_at', digits(now))
end

-- Returns why nothing was stored, if so.
function op.put_destination(request)
  local key, existing = K.DESTINATION .. request.name, load_destination(request.name)
  if existing and existing.write == request.write then
    -- This is a retry after a broken connection.
    return nil
  elseif existing and not request.replace then
    return 'taken'
  elseif not existing and call('SCARD', K.DESTINATIONS) >= request.limit then
    return 'too_many'
  end
  call('HSET', key, 'spec', request.spec, 'updated', digits(now), 'by', request.by, 'write', request.write)
  call('HDEL', key, 'failure', 'lost_at', 'not_before')
  call('SADD', K.DESTINATIONS, request.name)
  -- The change may have repaired it, so try its messages at once.
  for _, id in ipairs(call('ZRANGE', K.OUTBOX .. request.name, 0, -1)) do
    call('ZADD', K.OUTBOX .. request.name, digits(now), id)
  end
  audit(request.audit)
end

function op.delete_destination(request)
  if call('SREM', K.DESTINATIONS, request.name) == 1 then
    call('UNLINK', K.DESTINATION .. request.name, K.OUTBOX .. request.name, K.MESSAGES .. request.name)
    audit(request.audit)
    return true
  end
end

function op.read_destinations()
  local found = {}
  for i, name in ipairs(call('SMEMBERS', K.DESTINATIONS)) do
    found[i] = {name, call('HGETALL', K.DESTINATION .. name), call('ZCARD', K.OUTBOX .. name)}
  end
  return {digits(now), found}
end

-- It has an effect only once for each record, so a firing that is finished twice sends one message.
function op.await_answer(request)
  local key = K.RECORD .. request.id
  if call('EXISTS', key) == 1 and call('HSETNX', key, 'notifies', 1) == 1 then
    call('ZADD', K.AWAITED, digits(now), request.awaited)
    hold(request.id)
  end
end

-- Leases the awaited captures that have ended or been deleted.
function op.take_answers(request)
  local ended = {}
  for _, awaited in ipairs(due(K.AWAITED, request.limit)) do
    local status = call('HGET', K.RECORD .. cjson.decode(awaited).id, 'status')
    local is_taken = is_final({status = status}) and #ended < request.at_once
    -- Remove first, so that answers go out from a full Redis.
    call('ZREM', K.AWAITED, awaited)
    call('ZADD', K.AWAITED, time_in(is_taken and request.lease or 0), awaited)
    ended[#ended + 1] = is_taken and awaited or nil
  end
  return ended
end

function op.queue_message(request)
  if call('ZREM', K.AWAITED, request.awaited) == 0 then
    return
  end
  hold(request.id)
  for _, name in ipairs(cjson.decode(request.awaited).destinations) do
    if load_destination(name) then
      local outbox = K.OUTBOX .. name
      if call('ZCARD', outbox) >= request.max_waiting then
        -- The message that is due last has failed most often.
        give_up(name, call('ZRANGE', outbox, -1, -1)[1])
      end
      call('HSET', K.MESSAGES .. name, request.id, cjson.encode({message = request.message, queued = digits(now)}))
      call('ZADD', outbox, digits(now), request.id)
    end
  end
end

-- Leases one due message of each destination that is neither busy nor pausing.
function op.take_messages(request)
  local taken = {}
  for _, name in ipairs(call('SMEMBERS', K.DESTINATIONS)) do
    local id = due(K.OUTBOX .. name, 1)[1]
    local destination = id and load_destination(name)
    if destination and tonumber(destination.not_before or 0) <= now then
      call('HDEL', K.DESTINATION .. name, 'not_before')
      call('HSET', K.DESTINATION .. name, 'not_before', time_in(request.lease))
      taken[#taken + 1] = {destination.spec, id, call('HGET', K.MESSAGES .. name, id), digits(now)}
    end
  end
  return taken
end

-- Records an attempt. A test message has no id.
function op.end_attempt(request)
  local name, key = request.name, K.DESTINATION .. request.name
  local destination = load_destination(name)
  local waiting = request.id and call('HGET', K.MESSAGES .. name, request.id)
  if not destination or (request.failure and destination.spec ~= request.spec) then
    return
  end
  call('HDEL', key, 'failure')
  if request.id then
    call('HSET', key, 'not_before', time_in(request.pause))
    hold(request.id)
  end
  if request.failure then
    call('HSET', key, 'failure', request.failure)
  else
    call('HSET', key, 'delivered_at', digits(now))
  end
  if waiting and not request.failure then
    remove_message(name, request.id)
  elseif waiting and request.retry_in then
    call('ZADD', K.OUTBOX .. name, time_in(request.retry_in), request.id)
  elseif waiting then
    give_up(name, request.id)
  end
end
