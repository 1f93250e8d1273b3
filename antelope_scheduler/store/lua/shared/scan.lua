-- Going through a range of the queue in due order, taking some members and passing over the rest.
-- A scan only reads: claim.lua moves what it has taken.
local leases, reasons = require('leases'), require('reasons')
local scan = {}

-- These bound the time for which one scan keeps Redis busy.
local MOST_PASSED, MOST_PASSED_BYTES, MOST_REASONS = 2500, 2 ^ 22, 500

-- What `admit` returns to end the scan before a member.
scan.STOP = {}

-- A block for the lanes ends after so many members or bytes, as each of its lanes reads it all.
local BLOCK_BYTES = 2 ^ 15
scan.BLOCK = 32

-- Returns whether that was the last.
function scan.take(found, member, kind)
  local count = found.count + 1
  if count == 1 then found.first_rank = found.start + found.passed end
  found.members[count], found.count, found.bytes = member, count, found.bytes + #member
  found.gaps, found.last_kind = #found.among, kind
  if found.data then
    local data = call('HGET', keys.data, reasons.task_in(member, kind))
    found.data[count], found.bytes = data, found.bytes + #(data or '')
  end
  if kind.limit then found.taken[kind.limit] = (found.taken[kind.limit] or 0) + 1 end
  return count >= found.most or found.bytes >= PAGE_BYTES
end

-- The tasks of other limits in a limit's stretch were bookmarked when they were first passed.
local function needs_bookmark(found, reason)
  local is_other_limit = found.is_of_limit and reason ~= found.reason and find(reason, '^limit:')
  return reason ~= '' and not is_other_limit
end

-- Have a place in `held_back` take in a member, wherever in the queue that is.
function scan.widen(place, member)
  local rank = call('ZRANK', keys.queue, member)
  if rank >= (place.last_rank or rank) then place.last_rank, place.last_member = rank, member end
  place.rank = math.min(rank, place.rank or rank)
end

-- Note in a block that the member is in that lane.
local function note_in_block(found, member, reason)
  local block, rank = found.blocks[#found.blocks], found.start + found.passed
  if not block or rank >= block.rank + scan.BLOCK or found.passed_bytes >= block.bytes_before + BLOCK_BYTES then
    block = {rank = rank, bytes_before = found.passed_bytes, reasons = {}, has = {}}
    table.insert(found.blocks, block)
  end
  block.last_member = member
  if block.has[reason] then return end
  block.has[reason], block.reasons[#block.reasons + 1] = true, reason
  if not found.first_ranks[reason] then found.first_ranks[reason], found.reasons = rank, found.reasons + 1 end
end

-- `lane_cost` is given for a member that goes into a lane.
local function pass(found, member, reason, lane_cost)
  if lane_cost then
    note_in_block(found, member, reason)
    found.cost = found.cost + lane_cost
  elseif found.held_back[reason] then
    found.held_back[reason].last_member = member
  elseif needs_bookmark(found, reason) then
    -- This is the rank that it will have once the members taken so far have left the queue.
    found.held_back[reason] = {rank = found.start + found.passed, last_member = member}
    found.reasons = found.reasons + 1
  end
  if found.count > 0 then found.among[#found.among + 1] = member end
  found.passed, found.passed_bytes = found.passed + 1, found.passed_bytes + #member
  return reason == found.reason or found.reasons > MOST_REASONS
    or found.passed >= MOST_PASSED or found.passed_bytes + found.cost >= MOST_PASSED_BYTES
end

local any_risky

-- Such a task needs a claim that has room for it, which only the stretch of that reason is sure to
-- meet. So it is taken wherever a scan finds it. Having been claimed before, it overtakes nothing.
local function is_risky(member)
  if any_risky == nil then any_risky = call('ZCOUNT', keys.suspects, leases.RISKY, '+inf') > 0 end
  return any_risky and tonumber(call('ZSCORE', keys.suspects, member) or 0) >= leases.RISKY
end

-- Returns the member's kind, and then its lane's reason and the cost, unless it may be taken here.
local function sort_by_value(found, member, kind)
  local reason, cost = require('values').reason_of(member, kind)
  local limit = is_risky(member) and require('room').limit(reason)
  if limit and (found.taken[limit] or 0) < limit.room then return reasons.under(kind, limit) end
  return kind, reason, cost
end

-- Returns whether the scan is over.
local function scan_page(found, page, admit)
  local kinds, kind = reasons.kinds, {length = 0}
  for at = 1, #page do
    local member = page[at]
    -- Neighbours mostly have the same handler, so this is the quickest way to a member's kind.
    kind = kinds[sub(member, 1, kind.length)] or kinds[match(member, '^[^:]*:')] or reasons.kind_of(member)
    local reason, limit, lane_cost = kind.reason, kind.limit, nil
    if limit and (found.taken[limit] or 0) >= limit.room then reason = limit.reason end
    if kind.by and not reason then kind, reason, lane_cost = sort_by_value(found, member, kind) end
    reason = reason or (found.most == 0 and scan.STOP) or admit(found, member, kind)
    if not reason then
      if scan.take(found, member, kind) then return true end
    elseif reason == scan.STOP then
      found.was_stopped = true
      return true
    elseif pass(found, member, reason, lane_cost) then
      return true
    end
  end
  return false
end

-- A backlog spends its time here: a page that only continues the kind taken last is taken whole.
-- Returns false, with nothing taken, if its members need to be looked at one by one.
local function take_whole(found, page)
  local kind, count, bytes = found.last_kind, found.count, found.bytes
  if not kind or kind.limit or found.data or count + #page > found.most then return false end
  local prefix, length, members = kind.prefix, kind.length, found.members
  for at = 1, #page do
    local member = page[at]
    if sub(member, 1, length) ~= prefix then return false end
    bytes = bytes + #member
  end
  if bytes >= PAGE_BYTES then return false end
  for at = 1, #page do
    members[count + at] = page[at]
  end
  found.count, found.bytes, found.gaps = count + #page, bytes, #found.among
  return true
end

function scan.new_result(range, most)
  return {
    start = range.start, reason = range.reason, is_of_limit = find(range.reason, '^limit:'), most = most,
    members = {}, count = 0, bytes = 0, -- What is taken.
    data = exists(keys.data) and {}, -- The data of each, if any task in the queue has data.
    taken = {}, -- How many are taken under each limit.
    passed = 0, passed_bytes = 0,
    among = {}, -- The members that were passed after the first was taken.
    gaps = 0, -- How many of those lie before the last that was taken.
    held_back = {}, reasons = 0, -- Where each reason held members back, and how many reasons did.
    blocks = {}, first_ranks = {}, cost = 0, -- What went into lanes, and where each lane's first lies.
  }
end

-- Scan the ranks from `range.start` up to `range.stop`, until `most` members are taken or the
-- range's own reason holds one back again. If `most` is 0, it stops at the first that it could take.
-- `admit(found, member, kind)` has the last word on each member that its handler would allow: it
-- returns nil to take it, a reason, or `scan.STOP`. `is_by_kind` says that its answer depends only
-- on the member's kind.
function scan.run(range, most, admit, is_by_kind)
  local found, rank, step = scan.new_result(range, most), range.start, 1
  while rank < range.stop do
    local bytes_before = found.bytes + found.passed_bytes
    local page = call('ZRANGE', keys.queue, rank, math.min(rank + step, range.stop) - 1)
    local is_taken = is_by_kind and take_whole(found, page)
    if (is_taken and found.count == most) or (not is_taken and scan_page(found, page, admit)) then break end
    rank = rank + #page
    -- Sizes are known only once read, so a page grows only as far as the last suggests is safe.
    local fitting = math.ceil(PAGE_BYTES * #page / (found.bytes + found.passed_bytes - bytes_before + 1))
    step = math.min(8 * step, 48, fitting, most - found.count + found.passed)
  end
  return found
end

return scan
