-- The chores and the news that travel with a worker's claims and heartbeats. Some services bill
-- each command, so an idle worker sends none for them alone.
local clock = require('clock')
local chores = {}

local function enrol(enrolment)
  call('ZREMRANGEBYSCORE', keys.workers, '-inf', enrolment.now)
  call('ZREM', keys.workers, enrolment.previous)
  call('ZADD', keys.workers, enrolment.lapses_at, enrolment.entry)
end

local function is_tidying_due()
  local step_at = match(call('GET', keys.tidy_cursor) or '', ' (%d+)$')
  return step_at and tonumber(step_at) <= clock.now()
end

local function first_score(key)
  return call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
end

local function schedules_due_at()
  local first = first_score(keys.schedules_due)
  -- These two keys seldom exist, so one command asks about both.
  if call('EXISTS', keys.schedules_wanted, keys.aliased_due) == 0 then return first end
  if exists(keys.schedules_wanted) then return '0' end
  local aliased = first_score(keys.aliased_due)
  if first and tonumber(first) < tonumber(aliased) then return first end
  return aliased
end

-- Returns the `News` of signatures.py.
function chores.run()
  if args.enrolment then enrol(args.enrolment) end
  return {
    now = clock.now(),
    is_untidy = (args.tidy or is_tidying_due()) and require('tidying').run(),
    any_expired = call('ZCOUNT', keys.deadlines, '-inf', clock.now()) > 0,
    schedules_due_at = schedules_due_at(),
  }
end

return chores
