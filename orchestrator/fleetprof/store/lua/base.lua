-- Helpers for every operation. `scripts.py` defines K (the keys) and `op`, then joins these files into one script.
--
-- Redis checks `maxmemory` only until a script's first write, and a removal always passes. An operation that must
-- work on a full Redis therefore starts with a removal. Comments mark this as "remove first".

local call = redis.call
local SECOND = 1000000

local clock = call('TIME')
local now = clock[1] * SECOND + clock[2]

-- Lua's own conversion would round a time in microseconds.
local function digits(number)
  return string.format('%.0f', number)
end

-- The time `seconds` from now, as text.
local function time_in(seconds)
  return digits(now + seconds * SECOND)
end

-- Raises a FleetprofError in the caller. Call it only before the first write, because scripts don't roll back.
local function refuse(code, detail)
  -- As text, because Redis 6.2 can't report an error that is a table.
  error('FLEETPROF ' .. code .. ' ' .. (detail or '') .. ' ', 0)
end

-- If a later version has written to this store, refuse every operation.
local stored_format = call('GET', K.FORMAT)
if stored_format and tonumber(stored_format) > K.FORMAT_VERSION then
  refuse('newer_format', stored_format)
end

local function as_table(flat)
  local fields = {}
  for i = 1, #flat, 2 do
    fields[flat[i]] = flat[i + 1]
  end
  return fields
end

-- Each member of a batch updates the batch, so a run loads it only once.
local loaded_batches = {}

local function load(id)
  local record = loaded_batches[id] or as_table(call('HGETALL', K.RECORD .. id))
  if record.status then
    record.id = id
    loaded_batches[id] = record.type == 'batch' and record or nil
    return record
  end
end

local function set(record, field, value)
  record[field] = value
  if record.unsaved then
    record.unsaved[field] = true
  elseif value then
    call('HSET', K.RECORD .. record.id, field, value)
  else
    call('HDEL', K.RECORD .. record.id, field)
  end
end

-- Writes the fields that `change` sets with one command, since each command costs more than its work.
-- `change` must not load or remove this record.
local function set_together(record, change)
  local unsaved, flat = {}, {}
  record.unsaved = unsaved
  change()
  record.unsaved = nil
  for field in pairs(unsaved) do
    if record[field] then
      flat[#flat + 1] = field
      flat[#flat + 1] = record[field]
    else
      set(record, field, nil)
    end
  end
  call('HSET', K.RECORD .. record.id, unpack(flat))
end

-- The reply that `StoredRecord.parse` reads.
local function stored(id)
  return {id, call('HGETALL', K.RECORD .. id)}
end

local function is_final(record)
  return record.status ~= 'queued' and record.status ~= 'running'
end

local function index_key(record, term)
  return K.INDEX .. record.type .. ':' .. term
end

local function position(record)
  return record.created .. ':' .. record.id
end

local function id_at(position_text)
  return string.sub(position_text, string.find(position_text, ':', 1, true) + 1)
end

local function add_terms(record, terms)
  local all = cjson.decode(record.terms or '[]')
  for _, term in ipairs(terms) do
    if call('ZADD', index_key(record, term), 0, position(record)) == 1 then
      all[#all + 1] = term
    end
  end
  set(record, 'terms', cjson.encode(all))
end

-- The members of a sorted set whose time has passed, optionally by at least `age` seconds.
local function due(key, limit, age)
  return call('ZRANGEBYSCORE', key, '-inf', time_in(-(age or 0)), 'LIMIT', 0, limit)
end

local function audit(entry)
  if entry then
    call('XADD', K.AUDIT, 'MAXLEN', '~', K.AUDIT_ENTRIES, '*', 'entry', entry)
  end
end
