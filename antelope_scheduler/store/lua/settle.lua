-- Make the writes that record outcomes, but only for a lease whose fence is still the one given.
-- The fence then changes, so a second delivery of this call does nothing.
-- Keys: queue, leases, fences, batches, crashes, retries, failed.
-- ARGV, for each lease: id, fence, next fence ('' ends the lease), the number of writes, and for
-- each write its length and its words.
-- Returns how many of the leases were no longer held.
call('ZREM', leases, '')

local stale, at = 0, 1
while ARGV[at] do
  local id, fence, next_fence, writes = unpack(ARGV, at, at + 3)
  local held = call('HGET', fences, id) == fence
  at = at + 4
  -- A script that fails is not rolled back, so the lease outlives the writes that replace it.
  for _ = 1, tonumber(writes) do
    local last = at + ARGV[at]
    if held then call(unpack(ARGV, at + 1, last)) end
    at = last + 1
  end
  if not held then
    stale = stale + 1
  elseif next_fence ~= '' then
    call('HSET', fences, id, next_fence)
  else
    call('ZREM', leases, id)
    call('HDEL', fences, id)
    call('HDEL', batches, unpack(batch_fields(id, fence)))
  end
end
return stale
