-- Forgetting what is kept about tasks that Node, or anyone else, has taken from the queue, and
-- what has lapsed. Each run looks at only a part, so its cost is bounded.
local clock, data, errors = require('clock'), require('data'), require('errors')
local holds, limits, walks = require('holds'), require('limits'), require('walks')
local tidying = {}

local HOUR, ALLOWANCES = 3600000, 200
-- A step of the pass over the data reads about so much. The next is due at an idle worker's next poll.
local STEP_TASKS, STEP_BYTES, STEP_PAUSE = 400, 2 ^ 21, 900

-- For a set that says something about members of the queue.
local function tidy_members(key)
  for _, member in ipairs(call('ZRANDMEMBER', key, 20) or {}) do
    if not call('ZSCORE', keys.queue, member) then call('ZREM', key, member) end
  end
end

-- A retry's error does not name its member. It is stale if, long after its due time, no member has that.
local function tidy_errors()
  local sample = call('HRANDFIELD', keys.errors, 100, 'WITHVALUES') or {}
  for i = 1, #sample, 2 do
    local due = match(sample[i + 1], '^%S+')
    if due and tonumber(due) < clock.now() - HOUR and call('ZCOUNT', keys.queue, due, due) == 0 then
      errors.delete(sample[i])
    end
  end
end

-- A limit with `by` has an allowance for each value, so there can be very many that are idle.
-- Returns whether many had lapsed.
local function tidy_allowances()
  local lapsed = 0
  for _, entry in ipairs(call('ZRANDMEMBER', keys.starts, ALLOWANCES) or {}) do
    local name, expiry = match(entry, '^(%Z*)%z(%d+)')
    if tonumber(expiry) <= clock.now() then
      limits.starts(name)
      lapsed = lapsed + 1
    end
  end
  for _, name in ipairs(call('HRANDFIELD', keys.holds, ALLOWANCES) or {}) do
    if not holds.left(name) then lapsed = lapsed + 1 end
  end
  for _, name in ipairs(call('HRANDFIELD', keys.turns, ALLOWANCES) or {}) do
    if find(name, '\254') and limits.is_unused(name) then lapsed = lapsed + call('HDEL', keys.turns, name) end
  end
  return lapsed > ALLOWANCES / 10
end

local function next_tasks_with_data(cursor)
  local tasks, bytes, count = {}, 0, 4
  repeat
    local reply = call('HSCAN', keys.data, cursor, 'COUNT', count)
    cursor = reply[1]
    for i = 1, #reply[2], 2 do
      tasks[#tasks + 1], bytes = reply[2][i], bytes + #reply[2][i] + #reply[2][i + 1]
    end
    count = math.min(4 * count, 100) -- Sizes are known only once read, so the first page is short.
  until cursor == '0' or #tasks >= STEP_TASKS or bytes >= STEP_BYTES
  return tasks, cursor
end

-- A sample would take hours to come upon the last few among many, so all workers share one pass.
-- While it is under way, `tidy_cursor` has its place and the time of its next step.
local function tidy_data()
  local tasks, cursor = next_tasks_with_data(match(call('GET', keys.tidy_cursor) or '0', '^%d+'))
  local dropped = data.drop_those_gone(tasks)
  if cursor == '0' then
    call('DEL', keys.tidy_cursor)
    return false
  end
  call('SET', keys.tidy_cursor, format('%s %.0f', cursor, clock.now() + STEP_PAUSE))
  return dropped > #tasks / 10
end

-- Returns whether so much was found that another run is worth it at once.
function tidying.run()
  tidy_members(keys.suspects)
  tidy_members(keys.put_back)
  tidy_errors()
  local many_lapsed = tidy_allowances()
  walks.under_way()
  if not exists(keys.queue) then call('DEL', keys.turns) end
  if not exists(keys.claims) then call('UNLINK', keys.records) end
  if call('EXISTS', keys.queue, keys.claims, keys.failures, keys.walks) == 0 then call('UNLINK', keys.data) end
  return tidy_data() or many_lapsed
end

return tidying
