-- Registering, listing and forgetting nodes.

local function is_online(node)
  return node.stopped == '0' and now - node.seen < K.SILENT_AFTER_SECONDS * SECOND
end

local function forget_node(node_id)
  call('ZREM', K.NODES, node_id)
  call('DEL', K.NODE .. node_id)
end

-- If another instance is online under this id, and is not `replaces`, changes nothing and returns its registration.
-- Instance ids are public, so an agent is identified by `proof`, a hash of its instance id and its secret.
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
    -- This heartbeat was delayed, and arrived after the agent's sign-off.
    return nil
  end
  -- Remove first, so that heartbeats are stored on a full Redis.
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
  forget_node(request.node_id)
  audit(request.audit)
end
