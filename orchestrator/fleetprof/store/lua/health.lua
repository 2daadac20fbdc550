-- The vitals that each API, worker and agent reports, and the size of the queue and the store.

local FORGET_AFTER_SECONDS = 600

local function store_vitals(name)
  local key = K.VITALS .. name
  -- Remove first, so that reports are stored on a full Redis.
  call('HDEL', key, 'vitals')
  call('HSET', key, 'vitals', ARGV[3], 'seen', digits(now))
  call('EXPIRE', key, FORGET_AFTER_SECONDS)
end

function op.report_part(request)
  store_vitals(request.name)
  if request.stopped_by then
    call('HSET', K.VITALS .. request.name, 'stopped_by', request.stopped_by)
  end
  call('ZADD', K.PARTS, digits(now), request.name)
  call('ZREMRANGEBYSCORE', K.PARTS, '-inf', time_in(-FORGET_AFTER_SECONDS))
end

function op.withdraw_part(request)
  call('ZREM', K.PARTS, request.name)
  call('DEL', K.VITALS .. request.name)
end

-- Returns how many nodes sent a recent heartbeat, or nothing if the caller is not this node's agent.
function op.report_agent(request)
  if call('HGET', K.NODE .. request.node_id, 'proof') == request.proof then
    store_vitals('agent:' .. request.node_id)
    return call('ZCOUNT', K.NODES, time_in(-K.SILENT_AFTER_SECONDS), '+inf')
  end
end

function op.read_vitals(request)
  local found = {}
  for _, name in ipairs(request.names or call('ZRANGE', K.PARTS, 0, -1)) do
    local vitals, seen, stopped_by = unpack(call('HMGET', K.VITALS .. name, 'vitals', 'seen', 'stopped_by'))
    if vitals then
      found[#found + 1] = {name, vitals, seen, now - seen, stopped_by or ''}
    end
  end
  return found
end

function op.measure_store()
  local sizes, oldest = {}, now
  for i, queue in ipairs({K.SINGLE_QUEUE, K.BATCH_QUEUE}) do
    local length, id = rq.length_and_first(queue)
    sizes[i] = length
    -- The first job's deadline shows when it last joined the queue.
    local deadline = id and call('ZSCORE', K.DEADLINES, id)
    local timeout = deadline and call('HGET', K.RECORD .. id, 'start_timeout')
    oldest = math.min(oldest, timeout and deadline - timeout * SECOND or now)
  end
  return {sizes[1], sizes[2], call('ZCARD', K.LEASES), call('ZCARD', K.INDEX .. 'profile:all'),
          tonumber(call('GET', K.RESULT_BYTES) or 0), now - oldest}
end
