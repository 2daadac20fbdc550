-- Finalizing, cancelling, evicting and removing records. A final status is written only once.

local finalize, remove

local function has_result(record)
  return record.result_bytes ~= nil or tonumber(record.n_results or 0) > 0
end

-- Whether a message links to the record, and its reader may not have opened it yet.
local function is_held(record)
  return tonumber(record.held or 0) > now
end

-- Adds a record to the expiry and eviction schedules, or takes it off them, according to its state.
local function schedule_removal(record)
  if record.pinned or not is_final(record) then
    call('ZREM', K.EXPIRY, record.id)
    call('ZREM', K.EVICTABLE, record.id)
    set(record, 'expires', nil)
    return
  end
  set(record, 'expires', record.rotated and is_held(record) and record.held or time_in(record.retention))
  -- A member is removed together with its batch.
  if batch_of(record) then
    return
  end
  call('ZADD', K.EXPIRY, record.expires, record.id)
  if has_result(record) then
    call('ZADD', K.EVICTABLE, record.finished, record.id)
  end
end

-- Keeps the newest records of a retention group. Failures are counted separately, so they never push out results.
local function rotate_group(record)
  local key = K.GROUP .. record.group .. (has_result(record) and ':kept' or ':empty')
  set(record, 'group_key', key)
  call('ZADD', key, record.created, record.id)
  for _, id in ipairs(call('ZREVRANGE', key, record.keep, record.keep + 99)) do
    call('ZREM', key, id)
    local older = id == record.id and record or load(id)
    if older and not older.pinned and (is_held(older) or older == record) then
      set(older, 'rotated', 1)
      schedule_removal(older)
    elseif older and not older.pinned then
      remove(older)
    end
  end
end

local function has_exited(outcome)
  -- Few have the text, so few are decoded.
  for _, warning in ipairs(outcome:find('"target_', 1, true) and cjson.decode(outcome).warnings or {}) do
    if warning.code == 'target_exited' or warning.code == 'target_died' then
      return true
    end
  end
end

local function finalize_batch_if_done(batch)
  if batch and batch.sealed and not is_final(batch) and batch.n_queued + batch.n_running == 0 then
    finalize(batch, batch.cancel and 'cancelled' or has_result(batch) and 'finished' or 'failed', '{}')
  end
end

function finalize(record, status, outcome, result)
  if record.type == 'profile' then
    end_job(record, status)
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
      if has_exited(outcome) then
        count(batch, 'n_exited', 1)
      end
    elseif status == 'failed' and not batch.first_failure then
      set(batch, 'first_failure', outcome)
    end
    finalize_batch_if_done(batch)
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

-- After this, the batch accepts no more members.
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
    finalize_batch_if_done(record)
  elseif record.status == 'queued' then
    finalize(record, 'cancelled', '{}')
  else
    -- Remove first, so that cancelling works on a full Redis.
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
    end_job(record, 'cancelled')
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
  loaded_batches[record.id] = nil
  finalize_batch_if_done(batch_of(record))
end

-- Deletes up to `limit` members of a deleted batch, except pinned ones. Returns true if there may be more.
function op.remove_orphans(request)
  local batch_id = call('SRANDMEMBER', K.DELETED_BATCHES)
  if not batch_id then
    return false
  end
  local ids = call('LPOP', K.MEMBERS .. batch_id, request.limit) or {}
  for _, id in ipairs(ids) do
    local member = load(id)
    if member and not member.pinned then
      remove(member)
    elseif member then
      -- It outlives its batch, so the history must list it by itself.
      call('ZREM', index_key(member, 'member'), position(member))
      add_terms(member, {'alone'})
    end
  end
  if #ids < request.limit then
    call('SREM', K.DELETED_BATCHES, batch_id)
  end
  return true
end

-- The next record to evict for this id: the profile itself, or the next member of the batch.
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

-- Returns `within` the budget, `over` it with nothing left to evict, or `more` if it stopped at `limit`.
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
