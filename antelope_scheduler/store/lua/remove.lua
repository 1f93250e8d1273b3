-- Remove tasks. `reach` says from where:
--
--   everywhere  Each waiting member, the claimed task, and the failed record.
--   forget      The same, and a claimed task's attempt does not enter the history.
--   next run    Only the member `handler:info`, even if it is claimed and has not started.
--   attempt     Only the claimed task.
--
-- A claimed task is only marked here. It stays in its lease until it is settled or recovered.
-- When a handler removes its own task, its attempt and the task's failed record are left alone.
local errors, whereabouts = require('errors'), require('whereabouts')
local reach = args.reach
local is_everywhere = reach == 'everywhere' or reach == 'forget'
local has_no_crashes = not exists(keys.suspects) -- One look spares a command for each task.

-- Returns the earliest score of the members that it has removed, or else false.
local function remove_waiting(task, members)
  local earliest = false
  for _, member in ipairs(members) do
    local is_reached = is_everywhere or (reach == 'next run' and member.retry == '-')
    if is_reached and errors.remove_member(task, member.retry, has_no_crashes) then
      if not earliest or tonumber(member.score) < tonumber(earliest) then earliest = member.score end
    end
  end
  return earliest
end

-- Returns whether the removal applies to this claimed task.
local function remove_claimed(record)
  local leases = require('leases')
  require('clock').write_even_if_full()
  if reach == 'next run' then
    -- 'moved' does what is needed: the task is dropped if it is settled as unstarted. If it may have
    -- begun, it keeps its retries, and is handed back if its worker dies.
    if record.retry == '-' then leases.change_record(record, 'moved') end
    return record.retry == '-'
  end
  leases.change_record(record, 'removed')
  call('HDEL', keys.records, leases.note_field(record.ticket, 'data'))
  if reach == 'forget' then call('HSET', keys.records, leases.note_field(record.ticket, 'forgotten'), 1) end
  return true
end

local results, claimed, failed = {}, {}, {}
for at, place in ipairs(whereabouts.of(args.tasks)) do
  local task, record = args.tasks[at], place.record
  local is_own = record and record.ticket == args.own_ticket
  results[at] = remove_waiting(task, place.members)
  if record and not is_own and remove_claimed(record) then
    table.insert(claimed, {position = at - 1, ticket = record.ticket, change = record.change})
  end
  if place.failed_at and is_everywhere and not is_own then
    errors.delete_failure(task)
    table.insert(failed, at - 1)
  end
end
require('data').drop_unneeded(args.tasks)
return {results = results, claimed = claimed, failed = failed}
