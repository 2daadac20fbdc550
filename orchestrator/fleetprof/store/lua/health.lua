-- What each part says of itself, and the size of the queue and the store.

local function store_vitals(name, request)
  local key = K.VITALS .. name
  -- A removal first, so that health is still known when Redis is full.
  call('HDEL', key, 'vitals')
  call('HSET', key, 'vitals', ARGV[3], 'seen', digits(now))
  call('EXPIRE', key, request.forget_after)
end

function op.report_part(request)
  store_vitals(request.name, request)
  call('ZADD', K.PARTS, digits(now), request.name)
  call('ZREMRANGEBYSCORE', K.PARTS, '-inf', digits(now - request.forget_after * SECOND))
end

function op.withdraw_part(request)
  call('ZREM', K.PARTS, request.name)
  call('DEL', K.VITALS .. request.name)
end

-- Nothing for another than the node's agent. Else how many nodes have been heard lately.
function op.report_agent(request)
  if call('HGET', K.NODE .. request.node_id, 'proof') == request.proof then
    store_vitals('agent:' .. request.node_id, request)
    return call('ZCOUNT', K.NODES, digits(now - K.SILENT_AFTER_SECONDS * SECOND), '+inf')
  end
end

function op.read_vitals(request)
  local found = {}
  for _, name in ipairs(request.names or call('ZRANGE', K.PARTS, 0, -1)) do
    local vitals, seen = unpack(call('HMGET', K.VITALS .. name, 'vitals', 'seen'))
    if vitals then
      found[#found + 1] = {name, vitals, seen, now - seen}
    end
  end
  return found
end

function op.measure_store(request)
  local sizes, oldest = {}, now
  for i, queue in ipairs({K.SINGLE_QUEUE, K.BATCH_QUEUE}) do
    sizes[i] = call('LLEN', K.RQ_QUEUE .. queue)
    -- Its deadline tells when it joined the queue, also if that was for a second time.
    local id = call('LINDEX', K.RQ_QUEUE .. queue, 0)
    local deadline = id and call('ZSCORE', K.DEADLINES, id)
    local timeout = deadline and call('HGET', K.RECORD .. id, 'start_timeout')
    oldest = math.min(oldest, timeout and deadline - timeout * SECOND or now)
  end
  return {sizes[1], sizes[2], call('ZCARD', K.LEASES), call('ZCARD', K.INDEX .. 'profile:all'),
          tonumber(call('GET', K.RESULT_BYTES) or 0), now - oldest}
end
