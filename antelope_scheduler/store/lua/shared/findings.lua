-- What a claim tells its worker about the tasks that it left, so that it knows where and when to
-- look next; see bookmarks.py. Call this once the claimed tasks have left the queue.
local positions, reasons, room, turns = require('positions'), require('reasons'), require('room'), require('turns')
local findings = {}

local function blocks_passed(found)
  for _, passed in ipairs(found.blocks) do
    passed.block = positions.block(passed.rank, call('ZSCORE', keys.queue, passed.last_member), passed.last_member)
  end
  return found.blocks
end

local function stretches_held_back(found, stretches)
  for reason, place in pairs(found.held_back) do
    table.insert(stretches, {
      reason = reason, start = positions.at(place.rank),
      last_score = call('ZSCORE', keys.queue, place.last_member), last_member = positions.short(place.last_member),
    })
  end
  return stretches
end

-- Returns whether a limit that has tasks waiting is now without room. Its group then waits in line.
local function is_reached(limit, found)
  return limit and (found.taken[limit] or 0) >= limit.room
end

-- The reasons that are known to hold, each with the milliseconds after which it may have gone.
local function reasons_that_hold(found, holding, list)
  for reason in pairs(found.held_back) do
    if find(reason, '^limit:') then
      holding[reason] = is_reached(room.known[reason], found)
    elseif find(reason, '^pause:') then
      holding[reason] = reasons.holds(reason)
    else
      holding[reason] = true
    end
  end
  for reason, limit in pairs(room.known) do
    if found.taken[limit] or (reason == found.reason and found.most > 0) then turns.leave(limit.line) end
    if holding[reason] then turns.join(limit.line, found.count >= args.most and args.busy_ms or 0) end
  end
  for reason, holds in pairs(holding) do
    local limit = room.known[reason]
    local opens_in = limit and room.opens_in(limit, found.taken[limit] or 0)
    if holds then table.insert(list, {reason = reason, opens_in_ms = opens_in}) end
  end
  return list
end

-- Returns the `Findings` of signatures.py. `holding` has the bookmarked reasons that held at the start.
function findings.of(range, found, holding)
  local rank, stop = range.start + found.passed, range.stop - found.count
  local result = {
    reason = range.reason, start_rank = range.start, next_rank = rank,
    passed = found.passed, passed_bytes = found.passed_bytes,
    held_back = stretches_held_back(found, {}), holding = reasons_that_hold(found, holding, {}),
    needs_a_slot = found.most == 0 and found.was_stopped, blocks = blocks_passed(found), visits = {},
  }
  if rank < stop then
    result.rest = positions.at(rank)
  elseif range.reason == 'main:' then
    local member, score = unpack(call('ZRANGE', keys.queue, stop, stop, 'WITHSCORES'))
    result.next_rank = call('ZCOUNT', keys.queue, '-inf', '(' .. args.resume_at)
    result.next_due, result.next_is_ours = score, member and reasons.is_ours(member) and true
  end
  return result
end

-- Add what the visits to the lanes found. Call this while their tasks are still in the queue.
function findings.add_visits(result, found, visits, holding)
  result.visits = visits
  stretches_held_back(found, result.held_back)
  reasons_that_hold(found, holding, result.holding)
end

return findings
