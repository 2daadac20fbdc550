-- What every operation shares. `scripts.py` joins these files, after defining K (the keys) and `op`.

local call = redis.call
local SECOND = 1000000

local clock = call('TIME')
local now = clock[1] * SECOND + clock[2]

-- Lua would print a time in microseconds with too few digits.
local function digits(number)
  return string.format('%.0f', number)
end

-- Raises a FleetprofError in the caller. Only before the first write, since a script is not rolled back.
local function refuse(code, detail)
  error({err = 'FLEETPROF ' .. code .. ' ' .. (detail or '')})
end

-- Once a later version has written here, this one changes nothing.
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

local function load(id)
  local record = as_table(call('HGETALL', K.RECORD .. id))
  if record.status then
    record.id = id
    return record
  end
end

local function set(record, field, value)
  record[field] = value
  if value then
    call('HSET', K.RECORD .. record.id, field, value)
  else
    call('HDEL', K.RECORD .. record.id, field)
  end
end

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

local function id_at(a_position)
  return string.sub(a_position, string.find(a_position, ':', 1, true) + 1)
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

local function due(key, limit)
  return call('ZRANGEBYSCORE', key, '-inf', digits(now), 'LIMIT', 0, limit)
end

local function audit(entry)
  if entry then
    call('XADD', K.AUDIT, 'MAXLEN', '~', K.AUDIT_ENTRIES, '*', 'entry', entry)
  end
end
