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

-- By queue: how many ids this run has blanked, and where the last one was.
local blanked = {}

-- Finding an id means scanning the queue. A batch's members stand in a row, so one scan finds them all, as long
-- as none moves: they are blanked here, and `close_up_queues` takes them out at the end of the run.
local function unqueue(record)
  local key = K.RQ_QUEUE .. record.queue
  local earlier = blanked[key] or {count = 0, at = -1}
  local at = call('LINDEX', key, earlier.at + 1) == record.id and earlier.at + 1 or call('LPOS', key, record.id)
  if at then
    call('LSET', key, at, '')
    blanked[key] = {count = earlier.count + 1, at = at}
  end
end

local function close_up_queues()
  for key, blanks in pairs(blanked) do
    call('LREM', key, blanks.count, '')
  end
end

local function end_job(record, job_status)
  -- Only a job that waits in a queue has a deadline.
  if call('ZREM', K.DEADLINES, record.id) == 1 then
    unqueue(record)
  elseif record.worker then
    end_lease(record)
  end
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
