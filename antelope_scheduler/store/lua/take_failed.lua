-- Take tasks out of the failed set, and queue those that have a due time.
local data, errors, whereabouts, walks = require('data'), require('errors'), require('whereabouts'), require('walks')
require('clock').write_even_if_full()

local taken = {}
for at, place in ipairs(whereabouts.of(args.tasks)) do
  local task, due = args.tasks[at], args.due_times[at]
  -- It may have failed again since it was read. And one that waits or runs would run twice.
  local is_as_read = place.failed_at and tonumber(place.failed_at) == tonumber(args.failed_at[at])
  local is_beside = args.beside_next_run and not place.record and #place.members == 1 and place.members[1].retry == '-'
  if is_as_read and (is_beside or not (due and place.is_live)) then
    if due then call('ZADD', keys.queue, due, require('waiting').member(task, is_beside and '0' or '-')) end
    walks.note(task)
    errors.delete_failure(task)
    table.insert(taken, at - 1)
  end
end
data.drop_unneeded(args.tasks)
return taken
