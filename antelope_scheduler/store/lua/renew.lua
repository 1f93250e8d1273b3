-- The heartbeat. Keys: leases. ARGV: the lease length in milliseconds, then lease ids.
-- Returns the ids that are no longer held.
local lost, until_ms = {}, expiry(ARGV[1])
for i = 2, #ARGV do
  if call('ZREM', leases, ARGV[i]) == 1 then
    call('ZADD', leases, until_ms, ARGV[i])
  else
    lost[#lost + 1] = ARGV[i]
  end
end
return lost
