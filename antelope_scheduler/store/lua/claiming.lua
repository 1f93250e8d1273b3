-- What claim_head.lua and claim_named.lua share. Put between the prelude and each of them.
local SEPARATOR = '\255' -- in no UTF-8 text
local LONG = 200 -- bytes; Lua joins strings slowly, so members this long are kept apart
local MAX_SCORES = 32

-- What a claim answers before it takes anything: the leases that it opened already, if it is being
-- sent again after a lost reply, or that the queue is paused.
local function early_answer(claim_id, slots, lease_ms)
  local ids, reply = {}, {}
  for i = 1, slots do
    ids[i] = claim_id .. '.' .. i
  end
  for i, fence in ipairs(call('HMGET', fences, unpack(ids))) do
    if fence then
      call('ZREM', leases, ids[i])
      call('ZADD', leases, expiry(lease_ms), ids[i])
      reply[#reply + 1] = read_lease(ids[i], fence)
    end
  end
  if #reply > 0 then
    return {'-inf', reply}
  elseif call('EXISTS', paused) == 1 then
    return {'inf', reply}
  end
end

-- A group's stride, and the scores of every stride-th member and the last. They are enough to hand
-- it back in order, and reading every score would cost a third of the speed.
local function sample_scores(members, first, last)
  local stride = math.ceil((last - first + 1) / MAX_SCORES)
  if stride > 1 then
    local sample = {}
    for i = first, last - 1, stride do
      sample[#sample + 1] = members[i]
    end
    sample[#sample + 1] = members[last]
    local scores, roomy = call('ZMSCORE', queue, unpack(sample)), true
    for i = 2, #scores do
      local gap = scores[i] - scores[i - 1] -- it must hold a distinct double for each member
      roomy = roomy and not (gap > 0 and gap < stride * math.abs(scores[i]) * 1e-15)
    end
    if roomy then return stride .. ' ' .. concat(scores, ' ') end
  end
  return '1 ' .. concat(call('ZMSCORE', queue, unpack(members, first, last)), ' ')
end

-- Open a lease for each group of `members`, given as {first, last, leases lost before}, and have
-- `remove` take them out of the queue. Returns the leases.
local function open_leases(claim_id, lease_ms, members, bytes, groups, remove)
  local stamp, until_ms = string.format('%s%06d 0 ', time[1], time[2]), expiry(lease_ms)
  local reply, expiries, fenced, stored = {}, {}, {}, {}
  for n, group in ipairs(groups) do
    local id, first, last = claim_id .. '.' .. n, group[1], group[2]
    local count = tostring(last - first + 1)
    local batch = {count .. ' ' .. group[3] .. ' ' .. sample_scores(members, first, last)}
    if bytes < #members * LONG then
      batch[2] = concat(members, SEPARATOR, first, last)
    else
      batch = {batch[1], unpack(members, first, last)}
    end
    local fence = stamp .. count .. ' ' .. (#batch - 1)
    for i, field in ipairs(batch_fields(id, fence)) do
      stored[#stored + 1] = field
      stored[#stored + 1] = batch[i]
    end
    expiries[2 * n - 1], expiries[2 * n] = until_ms, id
    fenced[2 * n - 1], fenced[2 * n] = id, fence
    reply[n] = {id, fence, batch}
  end
  if #reply > 0 then
    remove()
    call('ZADD', leases, unpack(expiries))
    call('HSET', fences, unpack(fenced))
    call('HSET', batches, unpack(stored))
  end
  return reply
end

