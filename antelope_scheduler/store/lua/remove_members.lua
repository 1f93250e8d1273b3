-- Remove single members from the queue, unless they have moved since they were read.
local data, errors, waiting = require('data'), require('errors'), require('waiting')

local removed, tasks = {}, {}
for at, each in ipairs(args.members) do
  local score = call('ZSCORE', keys.queue, waiting.member(each.task, each.retry))
  if score and tonumber(score) == tonumber(each.score) then
    errors.remove_member(each.task, each.retry)
    table.insert(removed, at - 1)
    table.insert(tasks, each.task)
  end
end
data.drop_unneeded(tasks)
return removed
