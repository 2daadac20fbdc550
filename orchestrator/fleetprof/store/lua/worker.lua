-- The worker's operations. None of them touches a job that another worker holds.

local function held(id, worker)
  local record = load(id)
  if record and record.worker == worker then
    return record
  end
end

-- Binds a capture to one instance of its node's agent, so that no other instance captures it again.
-- An agent without recent heartbeats may come back as a new instance, so it is bound only if it answered a ping.
-- Only an instance that has handed the capture back, without beginning it, gives way to another.
local function bind(record, answered_instance, handed_back_by)
  local node = as_table(call('HGETALL', K.NODE .. record.node))
  if record.instance and record.instance == handed_back_by then
    set(record, 'instance', nil)
  end
  if not record.instance and node.instance and node.instance ~= handed_back_by then
    if is_online(node) or (node.stopped == '0' and node.instance == answered_instance) then
      -- Remove first, so that accepted work still runs on a full Redis.
      set(record, 'started', nil)
      set(record, 'started', digits(now))
      set(record, 'instance', node.instance)
      set_status(record, 'running')
    end
  end
  return {stored(record.id), node.registration or false, digits(now - record.created)}
end

local function take(id, job, queue, request)
  local record = load(id)
  if not record or record.type ~= 'profile' then
    -- Something other than fleetprof queued this.
    rq.mark_ended(id, 'failed')
    return #job > 0 and {id, {}, false} or nil
  elseif is_final(record) or record.worker then
    return nil
  end
  set(record, 'worker', request.worker)
  call('ZREM', K.DEADLINES, id)
  call('ZADD', K.LEASES, time_in(request.lease), id)
  rq.mark_started(queue, id, request.worker, request.started_at)
  return {id, job, bind(record)}
end

-- Pops and leases jobs in one step, so that a killed worker can't lose one.
function op.claim(request)
  local claimed = {}
  for _, wanted in ipairs(request.queues) do
    local queue, limit = wanted[1], wanted[2]
    while #claimed < limit do
      local id, job = rq.pop(queue)
      if not id then
        break
      end
      claimed[#claimed + 1] = take(id, job, queue, request)
    end
  end
  return claimed
end

function op.refresh(request)
  local captures = {}
  for i, wanted in ipairs(request.captures) do
    local record = held(wanted[1], request.worker)
    captures[i] = record and bind(record, wanted[2], wanted[3]) or false
  end
  return captures
end

-- Returns for each id: held, cancel (held, but asked to stop), lost (final, or held by another worker) or deleted.
function op.renew(request)
  local states, expires = {}, time_in(request.lease)
  -- Remove first, so that leases are renewed on a full Redis.
  call('DEL', K.WRITE_PROBE)
  for i, id in ipairs(request.ids) do
    local status, worker, cancelled = unpack(call('HMGET', K.RECORD .. id, 'status', 'worker', 'cancel'))
    if worker == request.worker then
      call('ZADD', K.LEASES, expires, id)
      states[i] = cancelled and 'cancel' or 'held'
    else
      states[i] = status and 'lost' or 'deleted'
    end
  end
  return states
end

-- Returns for each id: 1 if the record is now final or deleted, so the agent may drop its copy of the result.
-- A lease can expire while Redis is down. Its result is still accepted unless another worker has taken the job,
-- because that worker would fetch the same result, and the agent may be gone by then.
function op.finish(request)
  local done, ended = {}, {}
  for i, completion in ipairs(request.completions) do
    local record = load(completion.id)
    local result = ARGV[2 + i]
    local is_unleased = record and record.status == 'running' and not record.worker and #result > 0
    if is_unleased or (record and record.worker == request.worker) then
      set_together(record, function()
        finalize(record, completion.status, completion.outcome, result)
        set(record, 'started', completion.started)
        if #completion.terms > 0 then
          add_terms(record, completion.terms)
        end
      end)
      ended[completion.status] = (ended[completion.status] or 0) + 1
    end
    done[i] = (not record or is_final(record)) and 1 or 0
  end
  for status, jobs in pairs(ended) do
    rq.count_ended_jobs(request.worker, status, jobs)
  end
  return done
end

function op.settled(request)
  local settled = {}
  for _, id in ipairs(request.ids) do
    if is_final({status = call('HGET', K.RECORD .. id, 'status')}) then
      settled[#settled + 1] = id
    end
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

function op.mark_full(request)
  call('DEL', K.WORKER_FULL)
  call('SET', K.WORKER_FULL, request.worker, 'PX', digits(request.lease * 1000))
end
