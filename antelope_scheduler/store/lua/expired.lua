-- Read some expired leases, for the client to settle as handed back.
-- Keys: queue, leases, fences, batches, crashes. ARGV: the most leases, the most bytes.

-- Forget the lost leases of tasks that have been removed since.
for _, member in ipairs(call('HRANDFIELD', crashes, 50) or {}) do
  if not call('ZSCORE', queue, member) then call('HDEL', crashes, member) end
end

local reply, room = {}, tonumber(ARGV[2])
for _, id in ipairs(call('ZRANGE', leases, '-inf', expiry(0), 'BYSCORE', 'LIMIT', 0, ARGV[1])) do
  local fence = call('HGET', fences, id)
  if fence and call('HGET', batches, id) then
    reply[#reply + 1] = read_lease(id, fence)
    for _, chunk in ipairs(reply[#reply][3]) do
      room = room - #chunk
    end
    if room <= 0 then break end
  else
    call('ZREM', leases, id) -- its tasks were evicted or deleted
    call('HDEL', fences, id)
  end
end
return reply
