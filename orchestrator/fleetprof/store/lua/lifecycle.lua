-- Creating a record, changing its status, and queueing its job.

local function batch_of(record)
  return record.batch and load(record.batch)
end

local function count(batch, field, by)
  batch[field] = call('HINCRBY', K.RECORD .. batch.id, field, by)
end

local function set_status(record, status)
  local batch = batch_of(record)
  if batch then
    count(batch, 'n_' .. record.status, -1)
    count(batch, 'n_' .. status, 1)
    if status == 'running' and batch.status == 'queued' then
      set(batch, 'started', digits(now))
      set_status(batch, 'running')
    end
  end
  call('ZREM', index_key(record, 'status=' .. record.status), position(record))
  call('ZADD', index_key(record, 'status=' .. status), 0, position(record))
  set(record, 'status', status)
end

local function create(id, type, fields, terms)
  local record = {id = id, type = type, status = 'queued', created = digits(now)}
  local flat = {'format', K.FORMAT_VERSION, 'type', type, 'status', 'queued', 'created', record.created}
  for field, value in pairs(fields) do
    record[field] = value
    flat[#flat + 1] = field
    flat[#flat + 1] = value
  end
  call('HSET', K.RECORD .. id, unpack(flat))
  call('ZADD', index_key(record, 'status=queued'), 0, position(record))
  add_terms(record, terms)
  return record
end

local function start_deadline(record)
  call('ZADD', K.DEADLINES, time_in(record.start_timeout), record.id)
end

local function enqueue(record, job_fields)
  rq.enqueue(record.queue, record.id, job_fields)
  start_deadline(record)
end

local function end_lease(record)
  call('ZREM', K.LEASES, record.id)
  rq.unmark_started(record.queue, record.id, record.worker)
  set(record, 'worker', nil)
end

-- The job goes to the front of its queue, because the agent may be capturing or already hold the result.
local function requeue(record)
  end_lease(record)
  rq.enqueue_at_front(record.queue, record.id)
  start_deadline(record)
  call('PUBLISH', K.WORK_CHANNEL, '')
end

local function end_job(record, status)
  -- Only a job that waits in a queue has a deadline.
  if call('ZREM', K.DEADLINES, record.id) == 1 then
    rq.remove_from_queue(record.queue, record.id)
  elseif record.worker then
    end_lease(record)
  end
  rq.mark_ended(record.id, status)
end

function op.requeue_expired(request)
  local ids = due(K.LEASES, request.limit)
  for _, id in ipairs(ids) do
    local record = load(id)
    if record and record.worker then
      requeue(record)
    else
      call('ZREM', K.LEASES, id)
    end
  end
  return #ids
end
