-- Claim the members that the client names, one lease for each group, if they are still due.
-- Keys: queue, leases, fences, batches, crashes, paused.
-- ARGV after the fourth, for each group: the leases that its members have lost, its size, its members.
-- Returns {'-inf', the leases opened}.
local claim_id, slots, lease_ms, now = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

local early = early_answer(claim_id, slots, lease_ms)
if early then return early end

local any_crashes = call('EXISTS', crashes) == 1
local reply, at = {}, 5
now = tonumber(now)
while ARGV[at] do
  local lost, first, last = ARGV[at], at + 2, at + 1 + ARGV[at + 1]
  local scores = call('ZMSCORE', queue, unpack(ARGV, first, last))
  local losses = any_crashes and call('HMGET', crashes, unpack(ARGV, first, last)) or {}
  local members = {}
  for i, score in ipairs(scores) do
    local due = score and tonumber(score) <= now
    if due and (losses[i] or '0') == lost then
      members[#members + 1] = ARGV[first + i - 1]
    end
  end
  if #members > 0 then
    local stride, sample = stride_for(#members), {}
    for i = 1, #members, stride do
      sample[#sample + 1] = members[i]
    end
    scores = read_scores(stride, sample, members[#members], function() return members end)
    call('ZREM', queue, unpack(members))
    if lost ~= '0' then call('HDEL', crashes, unpack(members)) end -- the lease carries the count
    local id = claim_id .. '.' .. (#reply + 1)
    open_lease(reply, id, lease_ms, #members, lost, scores, concat(members, SEPARATOR))
  end
  at = last + 1
end
return {'-inf', reply}
