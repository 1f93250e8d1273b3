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

local members, count, bytes, page_size, obstructed = {}, 0, 0, 1, false
local prefix, length = false, 0 -- of the last member: neighbours mostly share their handler
while count < due and bytes < max_bytes and not obstructed do
  local page = call('ZRANGE', queue, start + count, start + math.min(count + page_size, due) - 1)
  local bytes_before = bytes
  for i = 1, #page do
    local member = page[i]
    if sub(member, 1, length) ~= prefix then
      length = find(member, ':', 1, true) or 0
      prefix = sub(member, 1, length)
      if not ours[prefix] then
        local name = length < 26 and match(member, '^RETRY%-%d+:([^:]*:)')
        obstructed = not ours[name]
        if obstructed then break end
        prefix = prefix .. name
        length = #prefix
      end
    end
    count, bytes = count + 1, bytes + #member
    members[count] = member
    if bytes >= max_bytes then break end
  end
  -- Sizes are known only once read, so pages grow as far as the last one suggests is safe.
  local fitting = math.ceil((max_bytes - bytes) * #page / (bytes - bytes_before + 1))
  page_size = math.min(page_size * 16, 256, fitting)
end

for _, text in ipairs(bytes < count * LONG and {concat(members)} or members) do
  if find(text, SEPARATOR, 1, true) then return {'scan', {}} end
end

local groups, first = {}, 1
while first <= count do
  local last = first + math.ceil((count - first + 1) / (slots - #groups)) - 1
  groups[#groups + 1], first = {first, last, '0'}, last + 1
end
local reply = open_leases(claim_id, lease_ms, members, bytes, groups, function()
  call('ZREMRANGEBYRANK', queue, start, start + count - 1)
end)
return {obstructed and 'scan' or next_score(), reply}
