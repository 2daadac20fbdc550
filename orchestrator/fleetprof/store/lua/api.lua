-- The API's operations on records.

-- The id of the record that the request's idempotency key has already created, if any.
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
  -- The first write is not a removal, so that a full Redis refuses new work here.
  call('SETNX', K.FORMAT, K.FORMAT_VERSION)
  if evict(request.budget, 20) == 'over' then
    refuse('store_full')
  end
end

-- What submitting a profile and a batch share. `create_record` runs only if the request is new and admitted.
local function submit(request, captures, create_record)
  -- The id already exists if this is a retry after a broken connection.
  local earlier = replay(request) or (load(request.id) and request.id)
  if earlier then
    return stored(earlier)
  end
  op.require_captures_on(request)
  admit(request, captures)
  create_record()
  if request.idempotency_key then
    call('SET', K.IDEMPOTENCY .. request.idempotency_key, request.fingerprint .. ':' .. request.id, 'EX', 86400)
  end
  audit(request.audit)
  return stored(request.id)
end

function op.replay(request)
  local id = replay(request)
  return id and stored(id)
end

function op.submit(request)
  return submit(request, 1, function()
    enqueue(create(request.id, 'profile', request.fields, request.terms), request.job)
    call('PUBLISH', K.WORK_CHANNEL, '')
  end)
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

function op.audit(request)
  -- Remove first, so that the log has no gap on a full Redis.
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
    -- Remove first, so that unpinning works on a full Redis.
    call('ZREM', index_key(record, 'pinned'), position(record))
    if request.pinned then
      call('ZADD', index_key(record, 'pinned'), 0, position(record))
    end
    set(record, 'pinned', request.pinned and 1 or nil)
    schedule_removal(record)
    -- Eviction visits each member of a batch once, and may have skipped this pinned one. Make it start again.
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

-- Returns the records that have all the terms, newest first, and the position to continue from if there are more.
local function target_of(id)
  local node, spec = unpack(call('HMGET', K.RECORD .. id, 'node', 'spec'))
  return {id, node or '', spec and tonumber(cjson.decode(spec).pid) or 0}
end

function op.read_records(request)
  local found = {}
  for i, id in ipairs(request.ids) do
    found[i] = stored(id)
  end
  return found
end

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
      found[#found + 1] = (request.targets_only and target_of or stored)(id_at(at))
      if #found == request.limit then
        return {found, at}
      end
    end
  end
  return {found, #positions == window and positions[#positions] or false}
end

-- One slice of the periodic sweep. Returns true if more work is due now.
function op.sweep(request)
  local limit = request.limit
  local most = op.requeue_expired(request)

  local overdue = due(K.DEADLINES, limit)
  for _, id in ipairs(overdue) do
    local record = load(id)
    if not record or is_final(record) then
      call('ZREM', K.DEADLINES, id)
    elseif call('EXISTS', K.WORKER_FULL) == 1 then
      -- It is waiting for a worker that is alive but full, so it has not timed out.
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
  unfinished = op.remove_orphans(request) or unfinished
  for _, node_id in ipairs(due(K.NODES, limit, request.forget_nodes_after)) do
    forget_node(node_id)
  end
  return unfinished or math.max(most, #overdue, #expired) == limit
end

function op.hold_leader_lease(request)
  local holder = call('GET', K.LEADER_LEASE)
  if holder and holder ~= request.holder then
    return false
  end
  -- Remove first, so that the sweep still runs and frees space on a full Redis.
  call('DEL', K.LEADER_LEASE)
  call('SET', K.LEADER_LEASE, request.holder, 'PX', request.milliseconds)
  return true
end
