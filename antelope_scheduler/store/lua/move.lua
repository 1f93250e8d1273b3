-- Give one waiting member of a task another due time. It keeps its retry count.
local errors, leases, whereabouts = require('errors'), require('leases'), require('whereabouts')
local waiting, wake, walks = require('waiting'), require('wake'), require('walks')
require('clock').write_even_if_full()

-- Scores come back from Python as datetimes, which have whole microseconds.
local function is_expected(score)
  return not args.expected or math.abs(tonumber(score) - tonumber(args.expected)) <= 0.001
end

local place = whereabouts.of({args.task})[1]
local record = place.record
-- A claimed task counts as waiting unless it may have started. Its record reads like a member.
local may_have_started = record and record.ticket == args.ticket and not args.is_withdrawn
if record and record.change == '-' and not may_have_started then table.insert(place.members, 1, record) end

local retries, next_run = {}, nil
for _, member in ipairs(place.members) do
  if is_expected(member.score) then
    if member.retry == '-' then next_run = member else table.insert(retries, member) end
  end
end
local chosen = waiting.earliest(retries) or next_run
if not chosen then return {is_moved = false} end
if chosen == record and record.ticket ~= args.ticket then return {ticket = record.ticket} end

call('ZADD', keys.queue, args.score, waiting.member(args.task, chosen.retry))
if chosen.retry ~= '-' then errors.note_retry(args.task, chosen.retry, args.score) end
-- Otherwise the claimed task would go back to its old place, and undo this move.
if chosen == record or (chosen == next_run and record and record.change == 'kept') then
  leases.change_record(record, 'moved')
end
if record then leases.confirm_next_run(record) end
walks.note(args.task)
wake.workers()
wake.send()
return {is_moved = true}
