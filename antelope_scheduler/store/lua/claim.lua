-- Move due tasks from the queue to a new lease.
local clock, leases, limits = require('clock'), require('leases'), require('limits')
local positions, reasons, scan = require('positions'), require('reasons'), require('scan')

local LEAST_BULK, MOST_SMALL, MOST_FROM_LANES = 32, 250, 100

-- After a pause, a handler's tasks must be sorted into their lanes again before any of them runs.
local function feeds_lanes(reason)
  local name = match(reason, '^pause:(.*)$')
  return name and reasons.by(call('HGET', args.handlers_key, 'handler:' .. name))
end

local may_visit = #args.plan.visits > 0

-- The worker sends stretches of the queue, each with the reason that held its tasks back, and the
-- main stretch, which nothing holds back. The first that is free is scanned. Returns its ranks, and
-- the reasons that still hold. `reasons.earlier` keeps the scan from overtaking the other stretches.
local function choose_range()
  local chosen, holding = nil, {}
  for _, stretch in ipairs(args.plan.stretches) do
    local reason = stretch.reason
    reasons.listed[reason] = true
    local holds = reasons.holds(reason)
    if may_visit and not holds and feeds_lanes(reason) then may_visit = false end
    if holds then
      holding[reason], reasons.earlier[reason] = true, true
    elseif chosen then
      reasons.earlier[reason] = tonumber(stretch.start.score) < tonumber(chosen.start.score)
    else
      chosen = stretch
    end
  end
  local stop = positions.rank_after(chosen.last_member, chosen.last_score)
  return {reason = chosen.reason, start = positions.rank_of(chosen.start), stop = stop}, holding
end

-- A small lease: each task is examined, and gets a record.

local records, risky, is_solo = {}, 0, false
local own_tickets = {}
local any_suspects = exists(keys.suspects)

-- Have the twin's settlement wake the workers, as this task can then be claimed.
local function await_twin(ticket)
  local record = leases.read_record(ticket)
  if record and record.awaited == '0' then
    record.awaited = '1'
    leases.write_record(record)
  end
end

-- The scan asks this about each member that the worker could run. Returns a reason to hold it back
-- (its twin is claimed, or it may be killing workers), or else makes its record and returns nil.
local function examine(found, member, kind)
  if is_solo then return scan.STOP end
  local task = reasons.task_in(member, kind)
  local twin = own_tickets[task]
  if twin then
    records[twin].awaited = '1'
    return 'twin:' .. records[twin].ticket
  end
  twin = leases.find_ticket(task)
  if twin then
    await_twin(twin)
    return 'twin:' .. twin
  end
  local crashes = any_suspects and tonumber(call('ZSCORE', keys.suspects, member) or 0) or 0
  if crashes >= leases.ALONE and (found.count > 0 or not args.solo_room) then return 'solo:' end
  if crashes == leases.RISKY and risky >= args.risky_room then return 'risky:' end
  if crashes == leases.RISKY then risky = risky + 1 end
  is_solo = crashes >= leases.ALONE
  own_tickets[task] = found.count + 1
  records[found.count + 1] = {
    ticket = leases.ticket(args.lease_id, found.count), task = task, retry = kind.retry, crashes = crashes,
    change = '-', awaited = '0', permit = kind.limit and kind.limit.permit or '',
  }
end

local function write_records(scores)
  local fields, tickets = {}, {}
  for i, record in ipairs(records) do
    record.score = scores[i]
    fields[2 * i - 1], fields[2 * i] = record.ticket, leases.record_text(record)
    tickets[2 * i - 1], tickets[2 * i] = record.ticket, record.task
  end
  call('HSET', keys.records, unpack(fields))
  call('ZADD', keys.running, unpack(tickets))
end

-- The one place that decides a lease's kind. A bulk lease is tried first, if enough tasks are due.
-- Returns what the scan found, and for a bulk lease its `set`, `crashes` and `permit`.
local function choose_tasks(range)
  local most = may_visit and args.plan.is_lanes_turn and 0 or math.min(args.most, leases.MOST_TASKS)
  local most_small = math.min(most, MOST_SMALL)
  local bulk = math.min(most, range.stop - range.start) >= LEAST_BULK and require('bulk')
  local set = bulk and bulk.free_set()
  if set then
    local found = scan.run(range, bulk.is_after_crash(range) and most_small or most, bulk.admit, true)
    if found.count == 0 and not found.was_stopped then return found end
    local bulk_lease = found.count >= LEAST_BULK and bulk.fill(set, found)
    if bulk_lease then return found, bulk_lease end
  end
  return scan.run(range, most_small, examine, false)
end

-- The lease is written first and the queue is changed last, so a claim that fails destroys nothing.
local function write_lease(found, bulk_lease)
  local lease = bulk_lease or {set = 0, crashes = 0, permit = ''}
  lease.id, lease.worker, lease.slots = args.lease_id, args.worker, args.slots
  lease.at, lease.size, lease.left = format('%.0f', clock.now()), found.count, found.count
  local scores = {}
  if args.with_scores or not bulk_lease then scores = call('ZMSCORE', keys.queue, unpack(found.members)) end

  call('ZADD', keys.deadlines, clock.now() + args.lease_ms, lease.id)
  leases.write(lease)
  if bulk_lease then call('HSET', keys.bulk_owners, lease.set, lease.id) else write_records(scores) end
  for limit, count in pairs(found.taken) do
    limits.take(limit.permit, lease, count)
  end
  if any_suspects and (lease.crashes > 0 or not bulk_lease) then
    call('ZREM', keys.suspects, unpack(found.members)) -- The lease has their crash counts now.
  end
  if next(found.taken) and exists(keys.put_back) then call('ZREM', keys.put_back, unpack(found.members)) end
  if found.gaps == 0 then -- Nothing was held back between the members that are taken.
    call('ZREMRANGEBYRANK', keys.queue, found.first_rank, found.first_rank + found.count - 1)
  else
    call('ZREM', keys.queue, unpack(found.members))
  end
  return {
    members = found.members, scores = scores, data = found.data or {}, names = reasons.handlers,
    is_bulk = lease.set > 0, risky = risky, is_solo = is_solo, is_limited = next(found.taken) ~= nil,
  }
end

local function visit_lanes(scanned, findings)
  local found, visits, holding = require('lanes').serve(scanned, math.min(args.most, MOST_FROM_LANES), examine)
  require('findings').add_visits(findings, found, visits, holding)
  found.gaps = nil -- They are from all over the queue.
  return found.count > 0 and write_lease(found)
end

clock.write_even_if_full()
local reply = {news = require('chores').run(), foreign = reasons.foreign}
if leases.read(args.lease_id) then
  reply.refusal = 'repeated' -- The reply to this claim was lost, and it has been sent again.
elseif not require('handlers').are_known() then
  reply.refusal = 'unknown' -- The worker must send its handlers' names again.
elseif exists(keys.paused) then
  reply.refusal = 'paused'
else
  local range, holding = choose_range()
  local found, bulk_lease = choose_tasks(range)
  if found.count > 0 then reply.taken = write_lease(found, bulk_lease) end
  reply.findings = require('findings').of(range, found, holding)
  if may_visit and found.count == 0 then reply.taken = visit_lanes(found, reply.findings) end
  require('wake').send()
end
return reply
