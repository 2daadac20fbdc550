-- Batches. Any API may take over one that is half made, so each step says where it expects to start.

local function lease_resolving(id, request)
  call('ZADD', K.UNRESOLVED, digits(now + request.lease * SECOND), id)
end

function op.submit_batch(request)
  local earlier = replay(request) or (load(request.id) and request.id)
  if earlier then
    return stored(earlier)
  end
  op.require_captures_on(request)
  admit(request, request.captures)
  for _, counter in ipairs({'members', 'n_queued', 'n_running', 'n_results'}) do
    request.fields[counter] = 0
  end
  create(request.id, 'batch', request.fields, request.terms)
  call('SET', K.PLAN .. request.id, ARGV[3])
  lease_resolving(request.id, request)
  remember(request)
  audit(request.audit)
  return stored(request.id)
end

function op.take_unresolved(request)
  local ids = due(K.UNRESOLVED, request.limit)
  for _, id in ipairs(ids) do
    call('ZREM', K.UNRESOLVED, id)
    lease_resolving(id, request)
  end
  return ids
end

-- The record, and its request or plan while it has one.
function op.read_plan(request)
  local plan = call('GET', K.PLAN .. request.id)
  return plan and {stored(request.id), plan}
end

-- The first plan stands.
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

-- A batch that can't get its members fails. Any that it has by then run to their end.
function op.fail_batch(request)
  local batch = load(request.id)
  -- Another API may have made a plan meanwhile, and only a crash overrules that.
  if not batch or batch.sealed or (batch.resolution and not request.crashed) then
    return nil
  end
  seal(batch)
  set(batch, 'resolution', batch.resolution or request.resolution)
  finalize(batch, 'failed', request.failure)
end

-- Gives how many members the batch now has, or nothing if it takes no more.
function op.add_members(request)
  local batch = load(request.id)
  if not batch or batch.sealed then
    return nil
  elseif tonumber(batch.members) ~= request.offset then
    return tonumber(batch.members)
  end
  lease_resolving(batch.id, request)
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
  batch = load(request.id)
  if tonumber(batch.members) < request.total then
    return tonumber(batch.members)
  end
  seal(batch)
  settle(batch)
end

function op.cancel_members(request)
  local ids = call('LRANGE', K.MEMBERS .. request.id, request.offset, request.offset + request.limit - 1)
  for _, id in ipairs(ids) do
    local member = load(id)
    if member then
      cancel(member)
    end
  end
  return #ids
end

-- Members in the order of the plan, each with its result, until they add up to `bytes`.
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
