-- Put before each script. KEYS 7 and 8 (retries, failed) appear only in the writes of settle.lua.
--
-- A full Redis lets a script write only if its first write frees memory, so each begins with a
-- removal. Scores stay strings, because Lua would print them rounded.
local queue, leases, fences, batches, crashes, paused = unpack(KEYS, 1, 6)
local call, concat = redis.call, table.concat

local SEPARATOR = '\255' -- in no UTF-8 text
local MAX_SCORES = 32

local time = call('TIME')
local server_ms = time[1] * 1000 + math.floor(time[2] / 1000)

local function expiry(lease_ms)
  return string.format('%.0f', server_ms + lease_ms)
end

-- The scores of evenly spaced members, with the last, are enough to hand a batch back in order.
-- Reading every score would cost a third of the speed.
local function stride_for(count)
  return math.ceil(count / MAX_SCORES)
end

local function read_scores(stride, sample, last, all_members)
  sample[#sample + 1] = last
  local scores = call('ZMSCORE', queue, unpack(sample))
  for i = 2, stride > 1 and #scores or 0 do
    local gap = scores[i] - scores[i - 1]
    if gap > 0 and gap < stride * math.abs(scores[i]) * 1e-15 then -- too few doubles lie between
      return '1 ' .. concat(call('ZMSCORE', queue, unpack(all_members())), ' ')
    end
  end
  return stride .. ' ' .. concat(scores, ' ')
end

-- Put members that have left the queue under a lease, and add it to `reply`.
local function open_lease(reply, id, lease_ms, count, lost, scores, joined)
  local fence = string.format('%s%06d 0 %d', time[1], time[2], count)
  local batch = count .. ' ' .. lost .. ' ' .. scores .. SEPARATOR .. joined
  call('ZADD', leases, expiry(lease_ms), id)
  call('HSET', fences, id, fence)
  call('HSET', batches, id, batch)
  reply[#reply + 1] = {id, fence, batch}
end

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
      reply[#reply + 1] = {ids[i], fence, call('HGET', batches, ids[i])}
    end
  end
  if #reply > 0 then
    return {'-inf', reply}
  elseif call('EXISTS', paused) == 1 then
    return {'inf', reply}
  end
end

