-- Batches. Any API may take over a partly resolved batch, so each step checks the state that it expects.

local function renew_resolve_lease(id, request)
  call('ZADD', K.UNRESOLVED, time_in(request.lease), id)
end

function op.submit_batch(request)
  return submit(request, request.captures, function()
    for _, counter in ipairs({'members', 'n_queued', 'n_running', 'n_results'}) do
      request.fields[counter] = 0
    end
    create(request.id, 'batch', request.fields, request.terms)
    call('SET', K.PLAN .. request.id, ARGV[3])
    renew_resolve_lease(request.id, request)
  end)
end

function op.take_unresolved(request)
  local ids = due(K.UNRESOLVED, request.limit)
  for _, id in ipairs(ids) do
    call('ZREM', K.UNRESOLVED, id)
    renew_resolve_lease(id, request)
  end
  return ids
end

-- Returns the record with its pending targets or its plan, or nothing once the batch is sealed.
function op.read_plan(request)
  local plan = call('GET', K.PLAN .. request.id)
  return plan and {stored(request.id), plan}
end

-- If two APIs make a plan, the first one wins.
function op.plan_batch(request)
  local batch = load(request.id)
  if not batch or batch.sealed or batch.resolution then
    return nil
  end
  admit(request, request.captures)
  call('SET', K.PLAN .. batch.id, ARGV[3])
  set(batch, 'resolution', request.resolution)
  add_terms(batch, request.terms)
end

-- Fails a batch that can't be resolved. Members that it already has keep running.
function op.fail_batch(request)
  local batch = load(request.id)
  -- Another API may have stored a plan meanwhile. Then only a crash fails the batch.
  if not batch or batch.sealed or (batch.resolution and not request.crashed) then
    return nil
  end
  seal(batch)
  set(batch, 'resolution', batch.resolution or request.resolution)
  finalize(batch, 'failed', request.failure)
end

-- Returns how many members the batch has now, or nothing if it accepts no more.
function op.add_members(request)
  local batch = load(request.id)
  if not batch or batch.sealed then
    return nil
  elseif tonumber(batch.members) ~= request.offset then
    return tonumber(batch.members)
  end
  renew_resolve_lease(batch.id, request)
  count(batch, 'members', #request.members)
  count(batch, 'n_queued', #request.members)
  for _, member in ipairs(request.members) do
    local record = create(member.id, 'profile', member.fields, member.terms)
    call('RPUSH', K.MEMBERS .. batch.id, member.id)
    if member.failure then
      finalize(record, 'failed', member.failure)
    else
      enqueue(record, member.job)
      audit(member.audit)
    end
  end
  call('PUBLISH', K.WORK_CHANNEL, '')
  if tonumber(batch.members) < request.total then
    return tonumber(batch.members)
  end
  seal(batch)
  finalize_batch_if_done(batch)
end

function op.cancel_members(request)
  local ids = call('LRANGE', K.MEMBERS .. request.id, request.offset, request.offset + request.limit - 1)
  -- Remove first, so that cancelling works on a full Redis.
  call('DEL', K.WRITE_PROBE)
  for _, id in ipairs(ids) do
    local status = call('HGET', K.RECORD .. id, 'status')
    if status == 'queued' then
      cancel(load(id))
    elseif status == 'running' then
      call('HSET', K.RECORD .. id, 'cancel', 1)
    end
  end
  -- One message stops all the members that workers hold. A worker that misses it finds the marks later.
  call('PUBLISH', K.WORK_CHANNEL, K.CANCELLED_BATCH .. request.id)
  return #ids
end

-- Returns members and their results in the plan's order, until the results add up to `bytes`.
function op.read_members(request)
  local found, size = {}, 0
  for _, id in ipairs(call('LRANGE', K.MEMBERS .. request.id, request.offset, request.offset + request.limit - 1)) do
    local result = call('GET', K.RESULT .. id)
    found[#found + 1] = {stored(id), result}
    size = size + (result and #result or 0)
    if size >= request.bytes then
      break
    end
  end
  return found
end
