-- Taking tasks from the lanes that the worker has chosen to visit; see lanes.py.
local limits, positions, reasons = require('limits'), require('positions'), require('reasons')
local room, scan, turns, values = require('room'), require('scan'), require('turns'), require('values')
local lanes = {}

-- These bound the time for which the visits keep Redis busy.
local MOST_READ, MOST_COST = 1200, 2 ^ 22

local read, cost = 0, 0
local reason_of = {} -- By member, as lanes share their blocks. One that is taken has ''.
local last_length = 0 -- Of the kind that was seen last, which the next member likely has too.
local any_put_back = exists(keys.put_back)

-- The member's kind, if this worker runs it and it is in that lane.
local function kind_in_lane(member, reason)
  local known = reason_of[member]
  if known and known ~= reason then return nil end
  local kind = reasons.kinds[sub(member, 1, last_length)] or reasons.kind_of(member)
  last_length = kind.length
  if kind.by and not known then
    local bytes
    known, bytes = values.reason_of(member, kind)
    reason_of[member], cost = known, cost + bytes
  end
  return known == reason and kind
end

-- The lane's members that were handed back to before this rank. Other workers may not know of them.
local function put_back_before(start, reason)
  local score, earlier, ranks = limits.put_back_score(reason), {}, {}
  for _, member in ipairs(call('ZRANGE', keys.put_back, score, score, 'BYSCORE', 'LIMIT', 0, scan.BLOCK)) do
    ranks[member] = call('ZRANK', keys.queue, member)
    if not ranks[member] then call('ZREM', keys.put_back, member) end
    if ranks[member] and ranks[member] < start then table.insert(earlier, member) end
  end
  table.sort(earlier, function(one, other) return ranks[one] < ranks[other] end)
  return earlier
end

-- Take the lane's tasks from among these. Returns the index of the first that has to wait, if any.
local function take_from(members, limit, found, admit)
  for at, member in ipairs(members) do
    local kind = kind_in_lane(member, limit.reason)
    cost = cost + #member
    if kind then
      local is_full = found.is_full or (found.taken[limit] or 0) >= math.min(limit.room, args.plan.lane_share)
      kind = reasons.under(kind, limit)
      local reason = is_full and scan.STOP or kind.reason or admit(found, member, kind)
      if reason == scan.STOP then return at end
      if reason then
        found.held_back[reason] = found.held_back[reason] or {}
        scan.widen(found.held_back[reason], member)
      else
        reason_of[member], found.is_full = '', scan.take(found, member, kind)
      end
    end
  end
end

-- Returns what is left of the block, if anything.
local function visit(block, limit, found, admit, seen_at)
  local start = positions.rank_of(block)
  -- The scan has just met an earlier task of this lane, which the next claim will know of.
  if seen_at and seen_at < start then return block end
  if any_put_back and take_from(put_back_before(start, limit.reason), limit, found, admit) then return block end
  local stop = positions.rank_after(block.last_member, block.last_score)
  if start >= stop then return nil end
  -- Tasks may have been added in the middle of a block, so it can be long. So can its members.
  local most = math.min(2 * scan.BLOCK, math.ceil(2 ^ 16 / (#block.last_member + 1)))
  local members = call('ZRANGE', keys.queue, start, math.min(stop, start + most) - 1)
  read = read + #members
  local rank = start + (take_from(members, limit, found, admit) or #members + 1) - 1
  return rank < stop and positions.block(rank, block.last_score, block.last_member)
end

-- `scanned` is the result of this claim's scan, which took nothing. Returns a result like it, the
-- `Visit`s of lanes.py, and the reasons that hold.
function lanes.serve(scanned, most, admit)
  local found, visits, holding, last = scan.new_result({start = 0, reason = ''}, most), {}, {}, {}
  for _, planned in ipairs(args.plan.visits) do
    if found.is_full or read >= MOST_READ or cost >= MOST_COST then break end
    local reason, rest = planned.reason, planned.block
    if reason ~= last.reason or not last.block then -- A lane's blocks are finished in their order.
      local limit = room.limit(reason)
      if limit.room > 0 then
        turns.leave(limit.line)
        rest = visit(rest, limit, found, admit, reason ~= last.reason and scanned.first_ranks[reason])
      end
      holding[reason] = rest and (found.taken[limit] or 0) >= limit.room or nil
      last = {reason = reason, block = rest}
      table.insert(visits, last)
    end
  end
  return found, visits, holding
end

return lanes
