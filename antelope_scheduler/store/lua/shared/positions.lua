-- Places in the queue. A rank shifts whenever a task before it is claimed, so workers keep
-- positions instead: a score and, among the members that share it, which one is meant.
local positions = {}

-- Of a longer member, only so many bytes are sent to the worker.
local LONGEST_MEMBER = 2 ^ 14

function positions.short(member)
  return sub(member, 1, LONGEST_MEMBER)
end

local function rank_if_at(member, score)
  local is_there = member ~= '' and tonumber(call('ZSCORE', keys.queue, member) or '') == tonumber(score)
  return is_there and call('ZRANK', keys.queue, member)
end

-- The rank that a member with this score would have, or nil. Redis has no command to ask that, and
-- Lua compares strings by the server's locale, so the member is put in for a moment. The first
-- removal makes sure that the ACL allows the second.
local function rank_among_ties(member, score)
  call('ZREM', keys.clock, member)
  if call('ZADD', keys.queue, 'NX', score, member) == 0 then return nil end
  local rank = redis.pcall('ZRANK', keys.queue, member)
  call('ZREM', keys.queue, member)
  return tonumber(rank)
end

-- `ties_left` counts the members of that score from this one on. It is 0 for the first of them.
function positions.at(rank)
  local member, score = unpack(call('ZRANGE', keys.queue, rank, rank, 'WITHSCORES'))
  if call('ZCOUNT', keys.queue, '-inf', '(' .. score) == rank then
    return {score = score, ties_left = 0, member = ''}
  end
  local ties_left = call('ZCOUNT', keys.queue, '-inf', score) - rank
  return {score = score, ties_left = ties_left, member = positions.short(member)}
end

-- A `Block` of lanes.py, from this rank on.
function positions.block(rank, last_score, last_member)
  local block = positions.at(rank)
  block.from_end, block.last_score, block.last_member = -block.ties_left, last_score, positions.short(last_member)
  return block
end

-- Also for the start of a block.
function positions.rank_of(position)
  local member, score = position.member, position.score
  local rank = member ~= '' and (rank_if_at(member, score) or rank_among_ties(member .. '\0', score))
    or call('ZCOUNT', keys.queue, '-inf', '(' .. score)
  if #member < LONGEST_MEMBER then return rank end
  -- Many members may begin like this one.
  return math.max(rank, positions.rank_after('', score) - (position.ties_left or -position.from_end))
end

-- The rank just after a member, or with '' after all members of that score.
function positions.rank_after(member, score)
  local rank = #member < LONGEST_MEMBER and rank_if_at(member, score)
  if rank then return rank + 1 end
  return member ~= '' and rank_among_ties(member .. '\255', score) or call('ZCOUNT', keys.queue, '-inf', score)
end

return positions
