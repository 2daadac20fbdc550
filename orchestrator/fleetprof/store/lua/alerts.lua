-- Alerts. Each waits in a hash of its rule, until the leader captures for it or decides not to.

-- Returns `accepted`, `repeated` or `capped` for each firing alert.
function op.queue_alerts(request)
  local waiting, captured, outcomes = K.RULE_ALERTS .. request.name, K.RULE_CAPTURED_ALERTS .. request.name, {}
  local exists = call('EXISTS', K.RULE .. request.name) == 1
  for i, alert in ipairs(request.firing) do
    if not exists or call('HEXISTS', waiting, alert.key) == 1 then
      outcomes[i] = 'repeated'
    elseif call('ZSCORE', captured, alert.key) then
      call('ZADD', captured, digits(now), alert.key)
      outcomes[i] = 'repeated'
    elseif call('HLEN', waiting) >= request.max_waiting then
      outcomes[i] = 'capped'
    else
      call('HSET', waiting, alert.key, cjson.encode({alert = alert.json, received = digits(now)}))
      outcomes[i] = 'accepted'
    end
  end
  for _, key in ipairs(request.resolved) do
    call('HDEL', waiting, key)
  end
  return outcomes
end

-- Ends the wait of these alerts, and records what became of them.
function op.settle_alerts(request)
  local key = K.RULE .. request.name
  for _, alert in ipairs(request.alerts) do
    call('HDEL', K.RULE_ALERTS .. request.name, alert)
  end
  if call('HGET', key, 'spec') ~= request.spec then
    return
  end
  call('HSET', key, 'last_alert', request.last)
  if request.missed then
    call('HSET', key, 'missed_alert', request.missed)
  elseif request.clears_missed then
    call('HDEL', key, 'missed_alert')
  end
end

function op.note_unmatched_alerts(request)
  for _, alert in ipairs(request.alerts) do
    call('ZADD', K.UNMATCHED_ALERTS, digits(now), alert)
  end
  call('ZREMRANGEBYRANK', K.UNMATCHED_ALERTS, 0, -request.keep - 1)
end

function op.unmatched_alerts(request)
  return call('ZREVRANGEBYSCORE', K.UNMATCHED_ALERTS, '+inf', time_in(-request.seconds))
end
