-- The only Lua that touches RQ's keys. A job mirrors its record, and has the record's id.

local rq = {}

local JOB_STATUS = {finished = 'finished', failed = 'failed', cancelled = 'canceled'}

function rq.enqueue(queue, id, job_fields)
  call('HSET', K.RQ_JOB .. id, unpack(job_fields))
  call('SADD', K.RQ_QUEUES, K.RQ_QUEUE .. queue)
  call('RPUSH', K.RQ_QUEUE .. queue, id)
end

function rq.enqueue_at_front(queue, id)
  call('HSET', K.RQ_JOB .. id, 'status', 'queued')
  call('LPUSH', K.RQ_QUEUE .. queue, id)
end

-- Returns the first id and its job's hash, or nil if the queue is empty.
function rq.pop(queue)
  local id = call('LPOP', K.RQ_QUEUE .. queue)
  return id, id and call('HGETALL', K.RQ_JOB .. id)
end

function rq.length_and_first(queue)
  return call('LLEN', K.RQ_QUEUE .. queue), call('LINDEX', K.RQ_QUEUE .. queue, 0)
end

function rq.mark_started(queue, id, worker, started_at)
  call('HSET', K.RQ_JOB .. id, 'status', 'started', 'worker_name', worker, 'started_at', started_at)
  -- No expiry, since we sweep leases ourselves. RQ's clean-up (`rq info` runs it) would fail an expired job.
  call('ZADD', K.RQ_STARTED .. queue, '+inf', id .. ':' .. worker)
end

function rq.unmark_started(queue, id, worker)
  call('ZREM', K.RQ_STARTED .. queue, id .. ':' .. worker)
end

-- The record keeps the history. The job stays for a minute, only so that RQ's tools can show it.
function rq.mark_ended(id, status)
  if call('EXPIRE', K.RQ_JOB .. id, 60) == 1 then
    call('HSET', K.RQ_JOB .. id, 'status', JOB_STATUS[status])
  end
end

function rq.count_ended_jobs(worker, status, jobs)
  if call('EXISTS', K.RQ_WORKER .. worker) == 1 then
    call('HINCRBY', K.RQ_WORKER .. worker, status == 'failed' and 'failed_job_count' or 'successful_job_count', jobs)
  end
end

-- By queue key: how many ids this run has blanked, and the index of the last one.
local blanked = {}

-- Finding an id takes a scan of the queue. A batch's members are adjacent, so one scan finds them all if no index
-- shifts. So ids are only blanked here, and `rq.compact_queues` removes the blanks at the end of the run.
function rq.remove_from_queue(queue, id)
  local key = K.RQ_QUEUE .. queue
  local earlier = blanked[key] or {count = 0, at = -1}
  local at = call('LINDEX', key, earlier.at + 1) == id and earlier.at + 1 or call('LPOS', key, id)
  if at then
    call('LSET', key, at, '')
    blanked[key] = {count = earlier.count + 1, at = at}
  end
end

function rq.compact_queues()
  for key, blanks in pairs(blanked) do
    call('LREM', key, blanks.count, '')
  end
end
