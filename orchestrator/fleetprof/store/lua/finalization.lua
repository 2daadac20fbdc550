-- How records end: the final status, and later eviction and removal.

local JOB_STATUS = {finished = 'finished', failed = 'failed', cancelled = 'canceled'}
local finalize, remove

local function has_result(record)
  return record.result_bytes ~= nil or tonumber(record.n_results or 0) > 0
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
  -- A member goes when its batch does.
  if record.batch and call('EXISTS', K.RECORD .. record.batch) == 1 then
    return
  end
  call('ZADD', K.EXPIRY, record.expires, record.id)
  if has_result(record) then
    call('ZADD', K.EVICTABLE, record.finished, record.id)
  end
end

-- Failures are counted apart, so that a run of them doesn't push out the results.
local function rotate_group(record)
  local key = K.GROUP .. record.group .. (has_result(record) and ':kept' or ':empty')
  set(record, 'group_key', key)
  call('ZADD', key, record.created, record.id)
  for _, id in ipairs(call('ZREVRANGE', key, record.keep, record.keep + 99)) do
    call('ZREM', key, id)
    local older = id ~= record.id and load(id)
    if older and not older.pinned then
      remove(older)
    end
  end
end

local function settle(batch)
  if batch and batch.sealed and not is_final(batch) and batch.n_queued + batch.n_running == 0 then
    finalize(batch, batch.cancel and 'cancelled' or has_result(batch) and 'finished' or 'failed', '{}')
  end
end

function finalize(record, status, outcome, result)
  if record.type == 'profile' then
    end_job(record, JOB_STATUS[status])
  end
  set_status(record, status)
  set(record, 'finished', digits(now))
  set(record, 'outcome', outcome)
  if result and #result > 0 then
    call('SET', K.RESULT .. record.id, result)
    call('INCRBY', K.RESULT_BYTES, #result)
    set(record, 'result_bytes', #result)
  end
  schedule_removal(record)
  if record.group then
    rotate_group(record)
  end
  call('PUBLISH', K.FINAL_CHANNEL, record.id)
  local batch = batch_of(record)
  if batch then
    if record.result_bytes then
      count(batch, 'n_results', 1)
    elseif status == 'failed' and not batch.first_failure then
      set(batch, 'first_failure', outcome)
    end
    settle(batch)
  end
end

local function drop_result(record)
  call('ZREM', K.EVICTABLE, record.id)
  if record.result_bytes then
    call('UNLINK', K.RESULT .. record.id)
    call('DECRBY', K.RESULT_BYTES, record.result_bytes)
    set(record, 'result_bytes', nil)
    local batch = batch_of(record)
    if batch then
      count(batch, 'n_results', -1)
    end
  end
end

-- A batch gets no more members.
local function seal(batch)
  call('ZREM', K.UNRESOLVED, batch.id)
  call('DEL', K.PLAN .. batch.id)
  set(batch, 'sealed', 1)
end

local function cancel(record)
  if is_final(record) then
    return
  elseif record.type == 'batch' then
    seal(record)
    set(record, 'cancel', 1)
    settle(record)
  elseif record.status == 'queued' then
    finalize(record, 'cancelled', '{}')
  else
    -- A removal first, so that a full Redis still lets people cancel.
    set(record, 'cancel', nil)
    set(record, 'cancel', 1)
    call('PUBLISH', K.WORK_CHANNEL, record.id)
  end
end

function remove(record)
  call('ZREM', K.EXPIRY, record.id)
  if record.type == 'batch' then
    seal(record)
    call('SADD', K.DELETED_BATCHES, record.id)
  elseif not is_final(record) then
    end_job(record, 'canceled')
    set_status(record, 'cancelled')
    call('PUBLISH', K.WORK_CHANNEL, record.id)
  end
  call('PUBLISH', K.FINAL_CHANNEL, record.id)
  drop_result(record)
  if record.group_key then
    call('ZREM', record.group_key, record.id)
  end
  call('ZREM', index_key(record, 'status=' .. record.status), position(record))
  call('ZREM', index_key(record, 'pinned'), position(record))
  for _, term in ipairs(cjson.decode(record.terms)) do
    call('ZREM', index_key(record, term), position(record))
  end
  call('DEL', K.RECORD .. record.id)
  settle(batch_of(record))
end

-- Deletes some members of deleted batches, but no pinned one. True if there may be more.
local function remove_orphans(limit)
  local batch_id = call('SRANDMEMBER', K.DELETED_BATCHES)
  if not batch_id then
    return false
  end
  local ids = call('LPOP', K.MEMBERS .. batch_id, limit) or {}
  for _, id in ipairs(ids) do
    local member = load(id)
    if member and not member.pinned then
      remove(member)
    end
  end
  if #ids < limit then
    call('SREM', K.DELETED_BATCHES, batch_id)
  end
  return true
end

-- The oldest result that may go: a profile's, or that of the next member of a batch.
local function next_to_evict(id)
  local record = load(id)
  if record and record.type == 'batch' then
    local member_id = call('LINDEX', K.MEMBERS .. id, record.evicted or 0)
    if member_id then
      call('HDEL', K.RECORD .. id, 'evicted')
      set(record, 'evicted', (record.evicted or 0) + 1)
      return load(member_id)
    end
    record = nil
  end
  call('ZREM', K.EVICTABLE, id)
  return record
end

-- `over` if the results exceed the budget and nothing is left that may go, `more` if the limit stopped it.
local function evict(budget, limit)
  for _ = 1, limit do
    if tonumber(call('GET', K.RESULT_BYTES) or 0) <= budget then
      return 'within'
    end
    local id = call('ZRANGE', K.EVICTABLE, 0, 0)[1]
    if not id then
      return 'over'
    end
    local record = next_to_evict(id)
    if record and record.result_bytes and not record.pinned then
      drop_result(record)
      set(record, 'evicted', 1)
    end
  end
  return 'more'
end
