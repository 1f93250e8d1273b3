-- Claim the due tasks at the front of the queue, by rank, for as long as they are ordinary tasks
-- of ours. Anything else is for the client to look at: it answers with claim_named.lua.
-- Keys: queue, leases, fences, batches, crashes, paused.
-- Returns {the score of the next member, or 'scan'; the leases opened}.
local claim_id, slots, lease_ms = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local now, size, max_tasks, max_bytes = ARGV[4], ARGV[5] + 0, ARGV[6] + 0, ARGV[7] + 0
local passed_score, passed_member = ARGV[8], ARGV[9] -- the front begins after this member, if given
local find, match, sub = string.find, string.match, string.sub

local early = early_answer(claim_id, slots, lease_ms)
if early then return early end

local start = 0
if passed_score ~= '' then
  if tonumber(call('ZSCORE', queue, passed_member) or '') ~= tonumber(passed_score) then
    return {'scan', {}}
  end
  start = call('ZRANK', queue, passed_member) + 1
end

local function next_score()
  return call('ZRANGE', queue, start, start, 'WITHSCORES')[2] or 'inf'
end

local due = math.min(call('ZCOUNT', queue, '-inf', now) - start, slots * size, max_tasks)
if due <= 0 then return {next_score(), {}} end
if call('EXISTS', crashes) == 1 then return {'scan', {}} end

local ours = {}
for i = 10, #ARGV do
  ours[ARGV[i] .. ':'] = true
end

-- How many members, from the first on, are ours and fill `room`; and whether the next is not ours.
-- Neighbours mostly share their handler.
local function count_ours(page, room)
  local prefix, length = false, 0
  for i = 1, #page do
    local member = page[i]
    if sub(member, 1, length) ~= prefix then
      length = find(member, ':', 1, true) or 0
      prefix = sub(member, 1, length)
      if not ours[prefix] then
        local name = length < 26 and match(member, '^RETRY%-%d+:([^:]*:)')
        if not ours[name] then return i - 1, true end
        prefix = prefix .. name
        length = #prefix
      end
    end
    room = room - #member
    if room <= 0 then return i, false end
  end
  return #page, false
end

local reply, bytes, page_size, obstructed = {}, 0, 1, false
while due > 0 and bytes < max_bytes and not obstructed do
  local wanted = math.ceil(due / (slots - #reply))
  local stride, sample, chunks, count, last = stride_for(wanted), {}, {}, 0, nil
  while count < wanted and bytes < max_bytes and not obstructed do
    local from = start + count
    local page = call('ZRANGE', queue, from, from + math.min(page_size, wanted - count) - 1)
    local usable
    usable, obstructed = count_ours(page, max_bytes - bytes)
    local text = concat(page, '', 1, usable)
    if find(text, SEPARATOR, 1, true) then usable, obstructed = 0, true end
    if usable > 0 then
      chunks[#chunks + 1] = concat(page, SEPARATOR, 1, usable)
      for i = #sample * stride + 1 - count, usable, stride do
        sample[#sample + 1] = page[i]
      end
      count, bytes, last = count + usable, bytes + #text, page[usable]
      -- Sizes are known only once read, so pages grow as far as the last one suggests is safe.
      page_size = math.min(page_size * 16, 256, math.ceil((max_bytes - bytes) * usable / #text))
    end
  end
  if count > 0 then
    local scores = read_scores(stride, sample, last, function()
      return call('ZRANGE', queue, start, start + count - 1)
    end)
    call('ZREMRANGEBYRANK', queue, start, start + count - 1)
    local id = claim_id .. '.' .. (#reply + 1)
    open_lease(reply, id, lease_ms, count, 0, scores, concat(chunks, SEPARATOR))
    due = due - count
  end
end
return {obstructed and 'scan' or next_score(), reply}
