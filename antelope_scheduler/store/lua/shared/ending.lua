-- What each outcome does to one claimed task. A script that fails is not rolled back, so a task is
-- written to where it goes before it is taken out of its lease.
local errors, leases, waiting = require('errors'), require('leases'), require('waiting')
local data, wake, walks = require('data'), require('wake'), require('walks')
local limits = require('limits')
local ending = {
  returned = nil, -- The scores of the earliest and the latest task that went back as it was.
  failed = {}, -- The task and the attempt of each that went to the failed set.
  dropped_failures = {}, -- The ticket of each that did not go there, because it had been removed.
}

local function store_retry(record, retry, score)
  local member = waiting.member(record.task, retry)
  if call('ZADD', keys.queue, 'LT', 'CH', score, member) == 1 then
    errors.note_retry(record.task, retry, score)
  end
  return member
end

-- Put back a task that has not started, as if it had been waiting all along. Returns its member.
--
--   Its change   What happens
--   moved        Nothing, as an add has replaced it, or a removal of the next run has dropped it.
--   kept         It takes its old place, and the add is undone.
--   '-'          It takes its old place, unless Node has added it again.
local function put_back_unstarted(record)
  if record.change == 'moved' then return nil end
  if record.change == 'kept' then
    local former_data = call('HGET', keys.records, leases.note_field(record.ticket, 'data'))
    if former_data then data.set(record.task, former_data ~= '' and former_data) end
    call('ZREM', keys.queue, record.task)
  end
  if record.retry ~= '-' then return store_retry(record, record.retry, record.score) end
  return call('ZADD', keys.queue, 'NX', record.score, record.task) == 1 and record.task
end

-- Put back a task that may have begun. An add never takes back such a run, so if the next run is
-- booked already, this one waits beside it as retry 0. Returns its member.
local function put_back_begun(record, score)
  if record.retry ~= '-' then return store_retry(record, record.retry, score) end
  if call('ZADD', keys.queue, 'NX', score, record.task) == 1 then return record.task end
  return store_retry(record, '0', score)
end

-- These outcomes put a task that may have begun back in the queue. An add with `replace=False`
-- would have left it alone there, so the next run that such an add has booked meanwhile goes.
local PUTS_BACK = {retry = true, ['repeat'] = true, postponed = true, interrupted = true}

local function drop_tentative_run(record)
  local booked = record.change ~= '-' and call('HGET', keys.records, leases.note_field(record.ticket, 'tentative'))
  -- Node knows nothing of the note, so a next run that it has moved shows only by its score.
  if booked and tonumber(booked) == tonumber(call('ZSCORE', keys.queue, record.task) or '') then
    errors.remove_member(record.task, '-')
  end
end

local function keep_crashes(record, member)
  if member and record.crashes > 0 then call('ZADD', keys.suspects, record.crashes, member) end
end

-- The task has gone back to its old place, as this member or else not at all.
local function note_returned(record, member)
  keep_crashes(record, member)
  if member then limits.note_put_back(record.permit, member) end
  local score = record.score
  local range = ending.returned or {low = score, high = score}
  if tonumber(score) < tonumber(range.low) then range.low = score end
  if tonumber(score) > tonumber(range.high) then range.high = score end
  ending.returned = range
end

-- One function for each kind of outcome in outcomes.py.
local by_kind = {}

function by_kind.done(record)
  errors.delete_failure(record.task)
end

by_kind['repeat'] = function(record, outcome)
  errors.delete_failure(record.task)
  -- A next run that was booked meanwhile is the newer wish, so it stays, with its data.
  local is_booked = call('ZADD', keys.queue, 'NX', outcome.at, record.task) == 1
  if is_booked and outcome.data then data.set(record.task, outcome.data) end
end

function by_kind.retry(record, outcome)
  local retry = match(outcome.detail, '^%d+')
  call('ZADD', keys.queue, outcome.at, waiting.member(record.task, retry))
  errors.note_retry(record.task, retry, outcome.at, outcome.detail, outcome.traceback)
end

function by_kind.failed(record, outcome)
  local attempt = (tonumber(record.retry) or 0) + 1
  local detail = format('%.0f', attempt) .. match(outcome.detail, '^%d+(.*)$')
  errors.put_failure(record.task, outcome.at, detail, outcome.traceback)
  table.insert(ending.failed, {task = record.task, attempt = attempt})
end

function by_kind.postponed(record, outcome)
  put_back_begun(record, outcome.at)
  local allowance = outcome.hold and limits.allowance_of(record.permit)
  if allowance then require('holds').set(allowance, outcome.at, outcome.hold) end
end

-- It has not started, and its worker need not look for it again.
function by_kind.passed(record)
  keep_crashes(record, put_back_unstarted(record))
end

function by_kind.unstarted(record)
  note_returned(record, put_back_unstarted(record))
end

function by_kind.interrupted(record)
  note_returned(record, put_back_begun(record, record.score))
end

-- Its lease has run out, and nobody knows whether it had started. Each task of the lease counts a
-- crash, but only one that was already running alone goes to the failed set.
function by_kind.lost(record, outcome)
  if record.crashes >= leases.ALONE then return by_kind.failed(record, outcome) end
  record.crashes = record.crashes + 1
  drop_tentative_run(record)
  by_kind.interrupted(record)
end

-- A first attempt that is done can leave behind only data or an earlier failure. If no task has
-- either, its text is not even read, as that may be large.
local has_leftovers = call('EXISTS', keys.data, keys.failures) > 0

local function only_leaves_its_lease(record, outcome)
  return outcome.kind == 'done' and record.retry == '-' and not has_leftovers
end

-- Act on the outcome, unless the task was removed, and take the task out of its lease.
function ending.conclude(record, outcome)
  local task = not only_leaves_its_lease(record, outcome) and leases.task_of(record)
  if task and record.change ~= 'removed' then
    if PUTS_BACK[outcome.kind] then drop_tentative_run(record) end
    by_kind[outcome.kind](record, outcome)
    if outcome.kind ~= 'done' then walks.note(task) end
    if outcome.kind ~= 'done' and outcome.kind ~= 'failed' then wake.workers() end
  elseif outcome.kind == 'failed' then
    table.insert(ending.dropped_failures, record.ticket)
  end
  -- The error that led to this retry is kept only while the retry waits.
  if task and record.retry ~= '-'
    and not call('ZSCORE', keys.queue, waiting.member(task, record.retry)) then
    errors.forget_retry(task, record.retry)
  end
  if record.awaited == '1' then wake.reopen('twin:' .. record.ticket) end
  leases.delete_record(record)
end

return ending
