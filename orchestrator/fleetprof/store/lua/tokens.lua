-- Creating and revoking tokens.

function op.create_token(request)
  call('HSETNX', K.TOKEN_NAMES, request.name, request.digest)
  if call('HGET', K.TOKEN_NAMES, request.name) ~= request.digest then
    return false
  end
  call('HSET', K.TOKENS, request.digest, request.info)
  return true
end

function op.revoke_token(request)
  local digest = call('HGET', K.TOKEN_NAMES, request.name)
  if digest then
    call('HDEL', K.TOKENS, digest)
    call('HDEL', K.TOKEN_NAMES, request.name)
  end
  return digest ~= false
end
