-- Nodes.

local function is_online(node)
  return node.stopped == '0' and now - node.seen < K.SILENT_AFTER_SECONDS * SECOND
end

-- Gives the registration of another instance that is online under this id, unless it is the one to replace.
-- An instance's id is public, so it is known by `proof`, a hash that takes in its secret.
function op.register(request)
  local key = K.NODE .. request.node_id
  local node = as_table(call('HGETALL', key))
  if node.instance and node.proof ~= request.proof then
    if request.stopped == 1 then
      return nil
    elseif is_online(node) and node.instance ~= request.replaces then
      return node.registration
    end
  elseif node.stopped == '1' then
    -- A heartbeat that its own sign-off has overtaken.
    return nil
  end
  -- A removal first, so that heartbeats still count when Redis is full.
  call('ZREM', K.NODES, request.node_id)
  call('ZADD', K.NODES, digits(now), request.node_id)
  call('HSET', key, 'registration', request.registration, 'instance', request.instance,
       'proof', request.proof, 'stopped', request.stopped, 'seen', digits(now))
end

function op.nodes(request)
  local found = {}
  for _, node_id in ipairs(request.node_ids or call('ZRANGE', K.NODES, 0, -1)) do
    local node = as_table(call('HGETALL', K.NODE .. node_id))
    if node.instance then
      found[#found + 1] = {node_id, node.registration, node.seen, is_online(node) and 1 or 0, now - node.seen}
    end
  end
  return found
end

function op.forget_node(request)
  call('ZREM', K.NODES, request.node_id)
  call('DEL', K.NODE .. request.node_id)
  audit(request.audit)
end
