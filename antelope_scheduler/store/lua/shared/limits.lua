-- What workers have taken from each limit. The limits' numbers are not stored: a worker compares
-- its own with these counts. No key here has an expiry, as Redis may evict such keys at any time.
--
-- A permit is `concurrency expiry name`: 1 if the limit has a concurrency, the time at which its
-- start stops counting towards the rate (0 if there is none), and the limit's name. A task with no
-- limit has the permit ''. Under a limit with `by`, the name is that of one value; see values.lua.
local clock, wake = require('clock'), require('wake')
local limits = {}

local function add_to(key, field, change)
  if change ~= 0 and call('HINCRBY', key, field, change) == 0 then call('HDEL', key, field) end
end

local function count_in(key, field)
  return tonumber(call('HGET', key, field) or 0)
end

-- A worker's share is how many of the limit's tasks it could run at once: those that it has
-- claimed, or its slots if they are fewer. Returns by how much the share grew.
local function change_share(name, worker, slots, change)
  local claimed = count_in(keys.shares, worker .. ' ' .. name)
  change = math.max(change, -claimed)
  local growth = math.min(claimed + change, slots) - math.min(claimed, slots)
  add_to(keys.shares, worker .. ' ' .. name, change)
  add_to(keys.shares, ' ' .. name, growth)
  return growth
end

-- Returns the shares of all workers together, and that of this one.
function limits.shares(name, worker, slots)
  return count_in(keys.shares, ' ' .. name), math.min(count_in(keys.shares, worker .. ' ' .. name), slots)
end

function limits.is_unused(name)
  return count_in(keys.shares, ' ' .. name) == 0 and count_in(keys.start_totals, name) == 0
end

-- `starts` is a log in text order, of `name\0expiry id count`. A refund has a negative count.
local function log_starts(name, expiry, id, count)
  if call('ZADD', keys.starts, 0, name .. '\0' .. format('%015.0f %s %d', expiry, id, count)) == 1 then
    add_to(keys.start_totals, name, count)
  end
end

local function oldest_starts(name, before, most)
  local prefix = name .. '\0'
  return call('ZRANGE', keys.starts, '[' .. prefix, '(' .. prefix .. before, 'BYLEX', 'LIMIT', 0, most)
end

-- Returns how many starts count towards a rate, and the milliseconds until the first stops counting.
function limits.starts(name)
  local expired, count = oldest_starts(name, format('%015.0f!', clock.now()), 500), 0
  for _, entry in ipairs(expired) do
    count = count + match(entry, '%S+$')
  end
  if #expired > 0 then call('ZREM', keys.starts, unpack(expired)) end
  local oldest = oldest_starts(name, ':', 1)[1] -- The colon sorts after every digit.
  if not oldest then
    call('HDEL', keys.start_totals, name)
    return 0, nil
  end
  add_to(keys.start_totals, name, -count)
  return count_in(keys.start_totals, name), math.max(0, sub(oldest, #name + 2, #name + 16) - clock.now())
end

-- The permit for a task that is claimed now. `window` is nil if the limit has no rate.
function limits.permit(name, has_concurrency, window)
  return format('%d %.0f ', has_concurrency and 1 or 0, window and clock.now() + window or 0) .. name
end

local function read_permit(permit)
  local has_concurrency, expiry, name = match(permit, '^(%d) (%d+) (.*)$')
  return name, has_concurrency == '1', tonumber(expiry)
end

function limits.allowance_of(permit)
  return (read_permit(permit))
end

-- `put_back` has the members of limits with `by` that were handed back, scored by their values'
-- digests. Only the worker that handed one back knows its place, and no other may overtake it.
function limits.put_back_score(name)
  local digest = match(name, '\254(%x+)$')
  return digest and format('%.0f', tonumber(sub(digest, 1, 8), 16))
end

function limits.note_put_back(permit, member)
  local score = limits.put_back_score(permit)
  if score then call('ZADD', keys.put_back, score, member) end
end

function limits.take(permit, lease, count)
  local name, _, expiry = read_permit(permit)
  change_share(name, lease.worker, lease.slots, count)
  if expiry > 0 then log_starts(name, expiry, lease.id .. '.' .. lease.left, count) end
end

-- So many tasks with this permit have left a lease. Those that never started are refunded to the rate.
function limits.give_back(permit, lease, count, unstarted)
  local name, has_concurrency, expiry = read_permit(permit)
  if not name then return end
  local is_freed = change_share(name, lease.worker, lease.slots, -count) < 0 and has_concurrency
  local is_refunded = unstarted > 0 and expiry > clock.now()
  if is_refunded then log_starts(name, expiry, lease.id .. '.' .. lease.left, -unstarted) end
  if is_freed or is_refunded then wake.reopen('limit:' .. name) end
end

return limits
