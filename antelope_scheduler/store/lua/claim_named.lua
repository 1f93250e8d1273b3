-- Claim the members that the client names, one lease for each group, if they are still due.
-- Keys: queue, leases, fences, batches, crashes, paused.
-- ARGV after the fourth, for each group: the leases that its members have lost, its size, its members.
-- Returns {'-inf', the leases opened}.
local claim_id, slots, lease_ms, now = ARGV[1], tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])

local early = early_answer(claim_id, slots, lease_ms)
if early then return early end

local any_crashes = call('EXISTS', crashes) == 1
local members, bytes, groups, suspects, at = {}, 0, {}, {}, 5
while ARGV[at] do
  local losses, from, to, first = ARGV[at], at + 2, at + 1 + ARGV[at + 1], #members + 1
  local stored = any_crashes and call('HMGET', crashes, unpack(ARGV, from, to)) or {}
  for i, score in ipairs(call('ZMSCORE', queue, unpack(ARGV, from, to))) do
    if score and tonumber(score) <= now and (stored[i] or '0') == losses then
      local member = ARGV[from + i - 1]
      members[#members + 1], bytes = member, bytes + #member
      if stored[i] then suspects[#suspects + 1] = member end
    end
  end
  if #members >= first then groups[#groups + 1] = {first, #members, losses} end
  at = to + 1
end
return {'-inf', open_leases(claim_id, lease_ms, members, bytes, groups, function()
  call('ZREM', queue, unpack(members))
  if #suspects > 0 then call('HDEL', crashes, unpack(suspects)) end -- the lease carries the count
end)}
