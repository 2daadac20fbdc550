-- Browser sessions and sign-in links.

-- Keeps only a token's newest `keep` grants, so that signing in repeatedly can't fill Redis.
function op.grant(request)
  call('SET', request.key, request.value, 'PX', request.milliseconds)
  call('LREM', request.list, 0, request.key)
  if call('LPUSH', request.list, request.key) > request.keep then
    call('DEL', call('RPOP', request.list))
  end
  if call('PTTL', request.list) < request.milliseconds then
    call('PEXPIRE', request.list, request.milliseconds)
  end
  return true
end
