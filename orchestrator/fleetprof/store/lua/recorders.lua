-- Creating, replacing and deleting recorders.

-- Returns why nothing was stored, if so.
function op.put_recorder(request)
  local stored_json = call('HGET', K.RECORDERS, request.name)
  if stored_json and cjson.decode(stored_json).spec == request.spec then
    return nil
  elseif stored_json and not request.replace then
    return 'taken'
  elseif not stored_json and call('HLEN', K.RECORDERS) >= request.limit then
    return 'too_many'
  end
  call('HSET', K.RECORDERS, request.name, cjson.encode({spec = request.spec, updated = digits(now), by = request.by}))
  audit(request.audit)
end

function op.delete_recorder(request)
  if call('HDEL', K.RECORDERS, request.name) == 1 then
    audit(request.audit)
    return true
  end
end
