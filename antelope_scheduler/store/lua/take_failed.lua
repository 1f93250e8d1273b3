-- Take tasks out of the failed set, and queue those that have a due time.
local data, errors, whereabouts, walks = require('data'), require('errors'), require('whereabouts'), require('walks')
require('clock').write_even_if_full()

local taken = {}
for at, place in ipairs(whereabouts.of(args.tasks)) do
  local task, due = args.tasks[at], args.due_times[at]
  -- It may have failed again since it was read. And one that waits or runs would run twice.
  local is_as_read = place.failed_at and tonumber(place.failed_at) == tonumber(args.failed_at[at])
  if is_as_read and not (due and place.is_live) then
    if due then call('ZADD', keys.queue, due, task) end
    walks.note(task)
    errors.delete_failure(task)
    table.insert(taken, at - 1)
  end
end
data.drop_unneeded(args.tasks)
return taken
