-- The transitions of a record. A final status is written once, and a late writer changes nothing.

local function set_status(record, status)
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

-- Enters a record for expiry and eviction, or takes it out, as its state calls for.
local function schedule_removal(record)
  if record.pinned or not is_final(record) then
    call('ZREM', K.EXPIRY, record.id)
    call('ZREM', K.EVICTABLE, record.id)
    set(record, 'expires', nil)
    return
  end
  set(record, 'expires', digits(now + record.retention * SECOND))
  call('ZADD', K.EXPIRY, record.expires, record.id)
  if record.result_bytes then
    call('ZADD', K.EVICTABLE, record.finished, record.id)
  end
end

local JOB_STATUS = {finished = 'finished', failed = 'failed', cancelled = 'canceled'}

local function finalize(record, status, outcome, result)
  end_job(record, JOB_STATUS[status])
  set_status(record, status)
  set(record, 'finished', digits(now))
  set(record, 'outcome', outcome)
  if result and #result > 0 then
    call('SET', K.RESULT .. record.id, result)
    call('INCRBY', K.RESULT_BYTES, #result)
    set(record, 'result_bytes', #result)
  end
  schedule_removal(record)
  call('PUBLISH', K.FINAL_CHANNEL, record.id)
end

local function drop_result(record)
  call('ZREM', K.EVICTABLE, record.id)
  if record.result_bytes then
    call('UNLINK', K.RESULT .. record.id)
    call('DECRBY', K.RESULT_BYTES, record.result_bytes)
    set(record, 'result_bytes', nil)
  end
end

local function cancel(record)
  if record.status == 'queued' then
    finalize(record, 'cancelled', '{}')
  elseif record.status == 'running' then
    set(record, 'cancel', 1)
    call('PUBLISH', K.WORK_CHANNEL, record.id)
  end
end

local function remove(record)
  if not is_final(record) then
    end_job(record, 'canceled')
    call('PUBLISH', K.WORK_CHANNEL, record.id)
    call('PUBLISH', K.FINAL_CHANNEL, record.id)
  end
  drop_result(record)
  call('ZREM', K.EXPIRY, record.id)
  call('ZREM', index_key(record, 'status=' .. record.status), position(record))
  for _, term in ipairs(cjson.decode(record.terms)) do
    call('ZREM', index_key(record, term), position(record))
  end
  call('DEL', K.RECORD .. record.id)
end

-- False if the results are over the budget and nothing is left that may be evicted.
local function evict(budget, limit)
  for _ = 1, limit do
    if tonumber(call('GET', K.RESULT_BYTES) or 0) <= budget then
      return true
    end
    local id = call('ZPOPMIN', K.EVICTABLE)[1]
    if not id then
      return false
    end
    local record = load(id)
    if record then
      drop_result(record)
      set(record, 'evicted', 1)
    end
  end
  return true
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
