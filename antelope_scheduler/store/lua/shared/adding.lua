-- The rest of an add: what it does to tasks that are claimed, and to data.
local waiting = require('waiting')
local leases = exists(keys.claims) and require('leases') -- It is needed only if a task is claimed.
local adding = {}

-- Only its worker knows whether a claimed task has started. So the add is noted in its record, and
-- the settlement decides: a task that had started keeps its next run, and one that had not is moved.
local function note_in_record(record, score, had_next_run)
  -- If a next run was waiting beside a claimed retry, then the add was about that next run.
  if had_next_run and record.retry ~= '-' and record.change == '-' then return end
  local is_moved = record.change == 'moved' or waiting.may_move(args.replace, record.score, score)
  leases.change_record(record, is_moved and 'moved' or 'kept')
end

-- The same event may be delivered twice, so a next run that only `replace=False` has booked is
-- tentative: ending.lua drops it if the claimed task goes back to the queue. A task that adds itself
-- does want another run, and so does any other kind of add.
local function note_if_tentative(record, score, is_booked)
  if args.replace ~= 'never' or record.ticket == args.own_ticket then
    leases.confirm_next_run(record)
  elseif is_booked then
    call('HSET', keys.records, leases.note_field(record.ticket, 'tentative'), score)
  end
end

-- Returns whether the data has changed.
local function store_data(task, text, record)
  local former = call('HGET', keys.data, task)
  -- The caller's own attempt gives the data that it was claimed with, which may be older.
  local is_own = record and record.ticket == args.own_ticket
  if former == text or (former and is_own) then return false end
  local note = record and record.change == 'kept' and leases.note_field(record.ticket, 'data')
  if note and not call('HGET', keys.records, note) then call('HSET', keys.records, note, former or '') end
  require('data').set(task, text)
  return true
end

-- Updates `results`, and returns the `ClaimedChange`s of signatures.py.
function adding.follow_up(next_runs, results)
  local claimed, tickets = {}, leases and leases.find_tickets(args.tasks) or {}
  for at, task in ipairs(args.tasks) do
    local record = tickets[at] and leases.read_record(tickets[at])
    -- A next run that was 'kept' may yet be undone, so an add that agrees with it still counts.
    local agrees = record and record.change == 'kept' and tonumber(next_runs[at] or '') == tonumber(args.scores[at])
    if record and (results[at] or agrees) then
      note_in_record(record, args.scores[at], next_runs[at])
      require('walks').note(task)
    end
    if record then note_if_tentative(record, args.scores[at], results[at]) end
    -- This is reported even if nothing changed, as the add may be the repeat of one whose reply was lost.
    if record and record.change ~= '-' then
      table.insert(claimed, {position = at - 1, ticket = record.ticket, change = record.change})
    end
    local may_store = args.data[at] and (results[at] or args.replace == 'always')
    if may_store and store_data(task, args.data[at], record) then results[at] = results[at] or args.scores[at] end
  end
  return claimed
end

return adding
