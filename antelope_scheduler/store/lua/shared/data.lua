-- A task's data. It lasts for as long as the task waits, runs or lies in the failed set.
local walks = require('walks')
local data = {}

-- With no `text`, the task has none from now on.
function data.set(task, text)
  if text then call('HSET', keys.data, task, text) else call('HDEL', keys.data, task) end
  walks.note(task)
end

-- Of these tasks, which all have data, some may no longer exist. Deletes theirs, and returns their count.
function data.drop_those_gone(tasks)
  local dropped = 0
  for first = 1, #tasks, 500 do
    local some, gone = {unpack(tasks, first, math.min(first + 499, #tasks))}, {}
    for at, place in ipairs(require('whereabouts').of(some)) do
      if not (place.is_live or place.failed_at) then
        gone[#gone + 1] = some[at]
        walks.note(some[at])
      end
    end
    if #gone > 0 then dropped = dropped + call('HDEL', keys.data, unpack(gone)) end
  end
  if dropped > 0 and not exists(keys.data) then call('DEL', keys.tidy_cursor) end
  return dropped
end

-- Delete the data of those tasks that have any, and no longer exist.
function data.drop_unneeded(tasks)
  if not exists(keys.data) then return end
  local with_data = {}
  for _, task in ipairs(tasks) do
    if call('HGET', keys.data, task) then with_data[#with_data + 1] = task end
  end
  data.drop_those_gone(with_data)
end

return data
