-- Take tasks out of the failed set, and queue them if they have due times.
local data, errors, waiting, walks = require('data'), require('errors'), require('waiting'), require('walks')
require('clock').write_even_if_full()

-- The member to queue a task as. One that waits or runs gets none, as it would run twice.
local function member_for(task, place)
  if not place.is_live then return task end
  local only_next_run = not place.record and #place.members == 1 and place.members[1].retry == '-'
  return args.beside_next_run and only_next_run and waiting.member(task, '0')
end

local is_retry = #args.due_times > 0
local places = is_retry and require('whereabouts').of(args.tasks)
local taken, words = {}, {}
for at, failed_at in ipairs(call('ZMSCORE', keys.failures, unpack(args.tasks))) do
  -- It may have failed again since it was read.
  if failed_at and tonumber(failed_at) == tonumber(args.failed_at[at]) then
    local member = is_retry and member_for(args.tasks[at], places[at])
    if member then words[#words + 1], words[#words + 2] = args.due_times[at], member end
    if member or not is_retry then taken[#taken + 1] = at - 1 end
  end
end
if #words > 0 then call('ZADD', keys.queue, unpack(words)) end
for _, position in ipairs(taken) do
  walks.note(args.tasks[position + 1])
  errors.delete_failure(args.tasks[position + 1])
end
data.drop_unneeded(args.tasks)
return taken
