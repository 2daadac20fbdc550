-- Operations of the API.

-- The id that an idempotency key already stands for, if any.
local function replay(request)
  local earlier = request.idempotency_key and call('GET', K.IDEMPOTENCY .. request.idempotency_key)
  if not earlier then
    return nil
  end
  local id = id_at(earlier)
  if earlier ~= request.fingerprint .. ':' .. id then
    refuse('idempotency_conflict')
  elseif call('EXISTS', K.RECORD .. id) == 0 then
    refuse('replay_deleted', id)
  end
  return id
end

function op.require_captures_on(request)
  if request.captures_off or call('EXISTS', K.CAPTURES_OFF) == 1 then
    refuse(request.captures_off and 'started_without_captures' or 'captures_off')
  end
end

local function admit(request, captures)
  if call('ZCARD', K.INDEX .. 'profile:status=queued') + captures > request.max_queued then
    refuse('queue_full', request.max_queued)
  end
  -- Redis checks `maxmemory` only until a script's first write, so that write is one that it would refuse.
  call('SETNX', K.FORMAT, K.FORMAT_VERSION)
  if evict(request.budget, 20) == 'over' then
    refuse('store_full')
  end
end

local function remember(request)
  if request.idempotency_key then
    call('SET', K.IDEMPOTENCY .. request.idempotency_key, request.fingerprint .. ':' .. request.id, 'EX', 86400)
  end
end

function op.replay(request)
  local id = replay(request)
  return id and stored(id)
end

function op.submit(request)
  -- The id exists if the connection broke after an earlier run of this very call.
  local earlier = replay(request) or (load(request.id) and request.id)
  if earlier then
    return stored(earlier)
  end
  op.require_captures_on(request)
  admit(request, 1)
  enqueue(create(request.id, 'profile', request.fields, request.terms), request.job)
  remember(request)
  audit(request.audit)
  call('PUBLISH', K.WORK_CHANNEL, '')
  return stored(request.id)
end

function op.cancel(request)
  local record = load(request.id)
  if record then
    if not is_final(record) then
      cancel(record)
      audit(request.audit)
    end
    return stored(request.id)
  end
end

function op.delete(request)
  local record = load(request.id)
  if record then
    remove(record)
    audit(request.audit)
  end
end

function op.remove_orphans(request)
  return remove_orphans(request.limit)
end

function op.audit(request)
  -- A removal first, so that the log has no gap when Redis is full.
  call('XTRIM', K.AUDIT, 'MAXLEN', '~', K.AUDIT_ENTRIES)
  audit(request.audit)
end

function op.switch_captures(request)
  call('DEL', K.CAPTURES_OFF)
  if not request.enabled then
    call('SET', K.CAPTURES_OFF, request.by)
  end
  audit(request.audit)
end

function op.pin(request)
  local record = load(request.id)
  if not record then
    return nil
  end
  if (record.pinned ~= nil) ~= request.pinned then
    -- A removal first, so that a full Redis still lets people unpin.
    call('ZREM', index_key(record, 'pinned'), position(record))
    if request.pinned then
      call('ZADD', index_key(record, 'pinned'), 0, position(record))
    end
    set(record, 'pinned', request.pinned and 1 or nil)
    schedule_removal(record)
    -- Eviction goes through a batch's members once, and may have passed this one while it was pinned.
    local batch = not request.pinned and batch_of(record)
    if batch and batch.evicted then
      set(batch, 'evicted', 0)
      if is_final(batch) and not batch.pinned then
        call('ZADD', K.EVICTABLE, batch.finished, batch.id)
      end
    end
  end
  return stored(request.id)
end

-- Records that have all the terms, newest first, and the position to go on from if there may be more.
function op.list(request)
  local keys = {}
  for i, term in ipairs(request.terms) do
    local key = K.INDEX .. request.type .. ':' .. term
    keys[i] = {key = key, size = call('ZCARD', key)}
  end
  table.sort(keys, function(a, b) return a.size < b.size end)
  local window = #keys == 1 and request.limit or request.scan
  local positions = call('ZREVRANGEBYLEX', keys[1].key, request.before, request.after, 'LIMIT', 0, window)
  local found = {}
  for _, at in ipairs(positions) do
    local matches = true
    for i = 2, #keys do
      matches = matches and call('ZSCORE', keys[i].key, at)
    end
    if matches then
      found[#found + 1] = stored(id_at(at))
      if #found == request.limit then
        return {found, at}
      end
    end
  end
  return {found, #positions == window and positions[#positions] or false}
end

-- One slice of the upkeep. True if there is more to do at once.
function op.upkeep(request)
  local limit = request.limit
  local most = requeue_expired(limit)

  local overdue = due(K.DEADLINES, limit)
  for _, id in ipairs(overdue) do
    local record = load(id)
    if not record or is_final(record) then
      call('ZREM', K.DEADLINES, id)
    elseif call('EXISTS', K.WORKER_FULL) == 1 then
      -- It couldn't have started: it waits its turn behind a worker that is alive.
      call('ZREM', K.DEADLINES, id)
      start_deadline(record)
    else
      finalize(record, 'failed', request.timeouts[record.status])
    end
  end

  local expired = due(K.EXPIRY, limit)
  for _, id in ipairs(expired) do
    call('ZREM', K.EXPIRY, id)
    local record = load(id)
    if record then
      remove(record)
    end
  end

  local unfinished = evict(request.budget, limit) == 'more'
  unfinished = remove_orphans(limit) or unfinished
  local forgotten = digits(now - request.forget_nodes_after * SECOND)
  for _, node_id in ipairs(call('ZRANGEBYSCORE', K.NODES, '-inf', forgotten, 'LIMIT', 0, limit)) do
    call('ZREM', K.NODES, node_id)
    call('DEL', K.NODE .. node_id)
  end
  return unfinished or math.max(most, #overdue, #expired) == limit
end

function op.hold_lease(request)
  local holder = call('GET', request.key)
  if holder and holder ~= request.holder then
    return false
  end
  -- A removal first, so that the upkeep still runs, and frees space, when Redis is full.
  call('DEL', request.key)
  call('SET', request.key, request.holder, 'PX', request.milliseconds)
  return true
end
