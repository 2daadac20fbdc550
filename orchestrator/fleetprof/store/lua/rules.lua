-- Rules. An API claims a firing here before it submits the capture, so each firing happens once.

local HOUR = 3600 * SECOND

local function delete_rule(name)
  call('SREM', K.RULES, name)
  call('DEL', K.RULE .. name, K.RULE_FIRINGS .. name, K.RULE_COOLDOWNS .. name)
  call('UNLINK', K.RULE_ALERTS .. name, K.RULE_CAPTURED_ALERTS .. name)
end

-- Applies all the rules or none. Returns each name with its change, or the reason why nothing was applied.
-- `expected` is the JSON that a rule must have now, or '' if it must not exist yet.
function op.apply_rules(request)
  local changes, given, total = {}, {}, call('SCARD', K.RULES)
  for i, rule in ipairs(request.rules) do
    local spec = call('HGET', K.RULE .. rule.name, 'spec')
    changes[i] = {rule.name, not spec and 'created' or spec == rule.spec and 'unchanged' or 'updated'}
    given[rule.name] = rule
    total = total + (spec and 0 or 1)
    if request.expected and request.expected ~= (spec or '') and spec ~= rule.spec then
      return 'taken'
    end
  end
  for _, name in ipairs(request.prune and call('SMEMBERS', K.RULES) or {}) do
    if not given[name] then
      changes[#changes + 1] = {name, 'deleted'}
      total = total - 1
    end
  end
  if total > request.limit then
    return 'too_many'
  end
  for _, change in ipairs(request.dry_run and {} or changes) do
    local name, what = unpack(change)
    if what == 'deleted' then
      delete_rule(name)
      audit(cjson.encode({by = request.by, action = 'delete_rule', subject = name}))
    elseif what ~= 'unchanged' then
      -- Remove first, so that a rule can be disabled on a full Redis.
      call('HDEL', K.RULE .. name, 'checked', 'check', 'missed_alert')
      call('HSET', K.RULE .. name, 'spec', given[name].spec, 'updated', digits(now), 'by', request.by)
      call('SADD', K.RULES, name)
      if not given[name].takes_alerts then
        call('UNLINK', K.RULE_ALERTS .. name)
      end
      local action = what == 'created' and 'create_rule' or 'update_rule'
      audit(cjson.encode({by = request.by, action = action, subject = name, detail = given[name].note}))
    end
  end
  return changes
end

function op.delete_rule(request)
  if call('EXISTS', K.RULE .. request.name) == 1 then
    delete_rule(request.name)
    audit(request.audit)
    return true
  end
end

function op.read_rules(request)
  local found = {}
  for _, name in ipairs(request.names or call('SMEMBERS', K.RULES)) do
    local fields = call('HGETALL', K.RULE .. name)
    if #fields > 0 then
      local fired = call('ZCOUNT', K.RULE_FIRINGS .. name, digits(now - HOUR), '+inf')
      found[#found + 1] = {name, fields, fired, call('HLEN', K.RULE_ALERTS .. name)}
    end
  end
  return {digits(now), found}
end

function op.store_checks(request)
  for _, check in ipairs(request.checks) do
    if call('HGET', K.RULE .. check.name, 'spec') == check.spec then
      call('HDEL', K.RULE .. check.name, 'check')
      call('HSET', K.RULE .. check.name, 'check', check.check, 'checked', digits(now))
    end
  end
end

local function is_in_cooldown(request, subject)
  local fired = call('ZSCORE', K.RULE_COOLDOWNS .. request.name, subject)
  return fired and tonumber(fired) > now - request.cooldown * SECOND
end

function op.first_out_of_cooldown(request)
  for _, subject in ipairs(request.subjects) do
    if not is_in_cooldown(request, subject) then
      return subject
    end
  end
end

-- Returns `claimed`, `capped`, or nothing.
function op.claim_firing(request)
  local key = K.RULE .. request.name
  local firings, cooldowns = K.RULE_FIRINGS .. request.name, K.RULE_COOLDOWNS .. request.name
  local rule = as_table(call('HGETALL', key))
  if rule.claim == request.claim then
    -- This is a retry after a broken connection.
    return 'claimed'
  elseif rule.spec ~= request.spec or rule.request or is_in_cooldown(request, request.subject) then
    return nil
  elseif request.alert and call('HEXISTS', K.RULE_ALERTS .. request.name, request.alert) == 0 then
    return nil
  elseif request.every and rule.slot and now < rule.slot + (request.every + rule.luck * request.jitter) * SECOND then
    return nil
  end
  call('ZREMRANGEBYSCORE', firings, '-inf', digits(now - HOUR))
  call('ZREMRANGEBYSCORE', cooldowns, '-inf', time_in(-request.cooldown))
  if call('ZCARD', firings) >= request.max_per_hour then
    return 'capped'
  end
  call('ZADD', firings, digits(now), request.claim)
  call('ZADD', cooldowns, digits(now), request.subject)
  call('HSET', key, 'claim', request.claim, 'subject', request.subject,
    'request', request.request, 'alert', request.alert or '')
  if request.every then
    -- The field `luck` holds the share of the jitter that delays the next firing.
    -- A slot is the previous slot plus whole intervals, so neither jitter nor downtime shifts the schedule.
    local slot = rule.slot and now - (now - rule.slot) % (request.every * SECOND) or now
    call('HSET', key, 'slot', digits(slot), 'luck', request.jitter_share, 'slot_before', rule.slot or '')
  end
  return 'claimed'
end

-- Ends a claim. With a firing, records it. Without one, undoes the claim.
function op.end_claim(request)
  local key = K.RULE .. request.name
  local rule = as_table(call('HGETALL', key))
  if rule.claim ~= request.claim then
    return nil
  end
  call('HDEL', key, 'claim', 'subject', 'request', 'slot_before', 'alert')
  if request.firing then
    call('HSET', key, 'firing', request.firing)
    if (rule.alert or '') ~= '' then
      call('HDEL', K.RULE_ALERTS .. request.name, rule.alert)
      call('ZADD', K.RULE_CAPTURED_ALERTS .. request.name, digits(now), rule.alert)
      call('ZREMRANGEBYRANK', K.RULE_CAPTURED_ALERTS .. request.name, 0, -K.CAPTURED_ALERTS_KEPT - 1)
    end
    return nil
  end
  call('ZREM', K.RULE_FIRINGS .. request.name, request.claim)
  call('ZREM', K.RULE_COOLDOWNS .. request.name, rule.subject)
  if rule.slot_before == '' then
    call('HDEL', key, 'slot')
  elseif rule.slot_before then
    call('HSET', key, 'slot', rule.slot_before, 'luck', 0)
  end
end
