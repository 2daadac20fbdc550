-- Operations of a worker. None touches a job that another worker holds.

local function held(id, worker)
  local record = load(id)
  if record and record.worker == worker then
    return record
  end
end

-- Binds a capture to one instance of its node's agent, once and for all: no other may capture it.
-- An agent that seems down isn't bound unless it has answered the worker, since it may come back as another.
local function route(record, answered_instance)
  local node = as_table(call('HGETALL', K.NODE .. record.node))
  if not record.instance and node.instance then
    if is_online(node) or (node.stopped == '0' and node.instance == answered_instance) then
      -- A removal first, so that a full Redis doesn't stop the work that it has accepted.
      set(record, 'started', nil)
      set(record, 'started', digits(now))
      set(record, 'instance', node.instance)
      set_status(record, 'running')
    end
  end
  return {stored(record.id), node.registration or false, digits(now - record.created)}
end

local function take(id, queue, request)
  local record = load(id)
  local job = call('HGETALL', K.RQ_JOB .. id)
  if not record or record.type ~= 'profile' then
    if #job == 0 then
      return nil
    end
    call('HSET', K.RQ_JOB .. id, 'status', 'failed')
    call('EXPIRE', K.RQ_JOB .. id, 60)
    return {id, {}, false}
  elseif is_final(record) or record.worker then
    return nil
  end
  set(record, 'worker', request.worker)
  call('ZREM', K.DEADLINES, id)
  call('ZADD', K.LEASES, digits(now + request.lease * SECOND), id)
  call('HSET', K.RQ_JOB .. id, 'status', 'started', 'worker_name', request.worker, 'started_at', request.started_at)
  -- The lease is ours to sweep. With an expiry here, RQ's own clean-up (`rq info` runs it) would fail the job.
  call('ZADD', K.RQ_STARTED .. queue, '+inf', id .. ':' .. request.worker)
  return {id, job, route(record)}
end

-- Taking a job off its queue and leasing it are one step, so a worker that is killed can't lose it.
function op.claim(request)
  local claimed = {}
  for _, wanted in ipairs(request.queues) do
    local queue, limit = wanted[1], wanted[2]
    while #claimed < limit do
      local id = call('LPOP', K.RQ_QUEUE .. queue)
      if not id then
        break
      end
      claimed[#claimed + 1] = take(id, queue, request)
    end
  end
  return claimed
end

function op.reroute(request)
  local routes = {}
  for i, wanted in ipairs(request.captures) do
    local record = held(wanted[1], request.worker)
    routes[i] = record and route(record, wanted[2]) or false
  end
  return routes
end

-- For each id: held, cancel (held, and asked to stop), lost (another's now, or final) or deleted.
function op.renew(request)
  local states = {}
  for i, id in ipairs(request.ids) do
    local status, worker, cancelled = unpack(call('HMGET', K.RECORD .. id, 'status', 'worker', 'cancel'))
    if worker == request.worker then
      -- A removal first, so that leases hold when Redis is full.
      call('ZREM', K.LEASES, id)
      call('ZADD', K.LEASES, digits(now + request.lease * SECOND), id)
      states[i] = cancelled and 'cancel' or 'held'
    else
      states[i] = status and 'lost' or 'deleted'
    end
  end
  return states
end

-- For each id, 1 if the agent's copy is no longer needed.
-- A result whose lease ran out, as it does while Redis is down, counts until another worker has taken the job:
-- it is the one that the other would fetch, and its agent may be gone by then.
function op.finish(request)
  local settled = {}
  for i, ending in ipairs(request.endings) do
    local record = load(ending.id)
    local result = ARGV[2 + i]
    local is_orphan = record and record.status == 'running' and not record.worker and #result > 0
    if is_orphan or (record and record.worker == request.worker) then
      finalize(record, ending.status, ending.outcome, result)
      if call('EXISTS', K.RQ_WORKER .. request.worker) == 1 then
        local counter = ending.status == 'failed' and 'failed_job_count' or 'successful_job_count'
        call('HINCRBY', K.RQ_WORKER .. request.worker, counter, 1)
      end
      set(record, 'started', ending.started)
      add_terms(record, ending.terms)
    end
    settled[i] = (not record or is_final(record)) and 1 or 0
  end
  return settled
end

function op.hand_back(request)
  for i = #request.ids, 1, -1 do
    local record = held(request.ids[i], request.worker)
    if record then
      requeue(record)
    end
  end
end

function op.requeue_expired(request)
  return requeue_expired(request.limit)
end

function op.say_full(request)
  call('DEL', K.WORKER_FULL)
  call('SET', K.WORKER_FULL, request.worker, 'PX', digits(request.lease * 1000))
end
