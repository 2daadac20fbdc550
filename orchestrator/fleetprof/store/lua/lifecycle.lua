-- The transitions of a record. A final status is written once, and a late writer changes nothing.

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
  call('ZADD', K.DEADLINES, digits(now + record.start_timeout * SECOND), record.id)
end

local function enqueue(record, job_fields)
  call('HSET', K.RQ_JOB .. record.id, unpack(job_fields))
  call('SADD', K.RQ_QUEUES, K.RQ_QUEUE .. record.queue)
  call('RPUSH', K.RQ_QUEUE .. record.queue, record.id)
  start_deadline(record)
end

local function end_lease(record)
  call('ZREM', K.LEASES, record.id)
  call('ZREM', K.RQ_STARTED .. record.queue, record.id .. ':' .. record.worker)
  set(record, 'worker', nil)
end

-- The job goes to the front: its capture may be under way, and the agent has the result.
local function requeue(record)
  end_lease(record)
  call('HSET', K.RQ_JOB .. record.id, 'status', 'queued')
  call('LPUSH', K.RQ_QUEUE .. record.queue, record.id)
  start_deadline(record)
  call('PUBLISH', K.WORK_CHANNEL, '')
end

local function end_job(record, job_status)
  if record.worker then
    end_lease(record)
  else
    call('LREM', K.RQ_QUEUE .. record.queue, 1, record.id)
  end
  call('ZREM', K.DEADLINES, record.id)
  -- The record is the history. RQ's copy lingers only for someone who is watching with RQ's tools.
  if call('EXPIRE', K.RQ_JOB .. record.id, 60) == 1 then
    call('HSET', K.RQ_JOB .. record.id, 'status', job_status)
  end
end

local function requeue_expired(limit)
  local ids = due(K.LEASES, limit)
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
