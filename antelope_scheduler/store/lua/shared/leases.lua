-- Leases, and the tasks that they have claimed.
--
-- A claimed task has a ticket: its lease's id, and then its index in four digits. In a small lease
-- each task is in `running`, scored by its ticket, and has a record. A bulk lease saves those
-- writes: its tasks lie in a set of their own, and one gets a record only if something happens to it.
local leases = {}

-- The most tasks in a lease. An index must fit a ticket, and `unpack` takes under 8,000 values.
leases.MOST_TASKS = 2000
-- After so many crashes a task is risky, and after so many it runs alone (`solo`) in its process.
leases.RISKY, leases.ALONE = 2, 3

function leases.ticket(id, index)
  return format('%s%04d', id, index)
end

-- Returns nil if the lease is closed. `slots` is its worker's concurrency, `at` is the time of the
-- claim, and `left` counts the tasks that are not settled. `set` is the number of its bulk set, or
-- 0 in a small lease. `crashes` and `permit` are those of each task in the bulk set.
function leases.read(id)
  local worker, slots, at, size, left, set, crashes, permit =
    match(call('HGET', keys.claims, id) or '', '^(%S+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.*)$')
  return worker and {
    id = id, worker = worker, slots = tonumber(slots), at = at, size = tonumber(size),
    left = tonumber(left), set = tonumber(set), crashes = tonumber(crashes), permit = permit,
  }
end

function leases.write(lease)
  local fields = {lease.worker, lease.slots, lease.at, lease.size, lease.left, lease.set, lease.crashes}
  call('HSET', keys.claims, lease.id, concat(fields, ' ') .. ' ' .. lease.permit)
end

-- This field of `records` exists once the worker's shutdown has timed out. If the lease then runs
-- out, that counts as no crash.
function leases.excuse_field(id)
  return id .. ':excused'
end

function leases.close(id)
  call('HDEL', keys.claims, id)
  call('HDEL', keys.records, id, leases.excuse_field(id))
  call('ZREM', keys.deadlines, id)
end

local owners

-- The lease id for the number of each bulk set that is in use.
function leases.bulk_owners()
  if owners then return owners end
  owners = {}
  local words = call('HGETALL', keys.bulk_owners)
  for i = 1, #words, 2 do
    owners[tonumber(words[i])] = words[i + 1]
  end
  return owners
end

function leases.free_bulk_set(lease)
  call('UNLINK', keys.bulk[lease.set])
  call('HDEL', keys.bulk_owners, lease.set)
  lease.set, owners = 0, nil
end

-- A task's ticket, if it is claimed.
function leases.find_ticket(task)
  local score = call('ZSCORE', keys.running, task)
  if score then return format('%.0f', score) end
  for set, id in pairs(leases.bulk_owners()) do
    local index = call('ZRANK', keys.bulk[set], task)
    if index then return leases.ticket(id, index) end
  end
end

-- The tickets of those tasks that are claimed, by their positions.
function leases.find_tickets(tasks)
  local tickets, sets = {}, {keys.running}
  for set in pairs(leases.bulk_owners()) do
    table.insert(sets, keys.bulk[set])
  end
  for _, set in ipairs(sets) do
    for at, is_there in ipairs(call('ZMSCORE', set, unpack(tasks))) do
      if is_there then tickets[at] = leases.find_ticket(tasks[at]) end
    end
  end
  return tickets
end

function leases.of_ticket(ticket)
  return leases.read(sub(ticket, 1, -5))
end

-- A claimed task's record, or nil if it is settled. In a bulk lease it may not be stored yet.
--   retry    The count in its member, or '-'.
--   score    Its due time.
--   crashes  How many workers have died while they had it.
--   change   What was done to it since its claim: 'removed', 'moved', '-' for nothing, or 'kept'
--            for an add whose `replace` would not have moved it, had it still been waiting.
--   awaited  '1' if some worker is holding back the task's next run until this one ends.
--   permit   What it has taken from its limit; see limits.lua.
function leases.read_record(ticket, lease)
  local retry, score, crashes, change, awaited, permit =
    match(call('HGET', keys.records, ticket) or '', '^(%S+) (%S+) (%d+) (%S+) (%d) (.*)$')
  if retry then
    return {
      ticket = ticket, is_stored = true, retry = retry, score = score, crashes = tonumber(crashes),
      change = change, awaited = awaited, permit = permit,
    }
  end
  lease = lease or leases.of_ticket(ticket)
  if not lease or lease.set == 0 then return nil end
  local index = tonumber(sub(ticket, -4))
  local entry = call('ZRANGE', keys.bulk[lease.set], index, index, 'WITHSCORES')
  return entry[1] and {
    ticket = ticket, task = entry[1], retry = '-', score = entry[2], crashes = lease.crashes,
    change = '-', awaited = '0', permit = lease.permit,
  }
end

function leases.record_text(record)
  return concat({
    record.retry, record.score, record.crashes, record.change, record.awaited, record.permit,
  }, ' ')
end

function leases.write_record(record)
  call('HSET', keys.records, record.ticket, leases.record_text(record))
  if not record.is_stored then call('ZADD', keys.running, record.ticket, record.task) end
end

function leases.task_of(record)
  record.task = record.task or call('ZRANGE', keys.running, record.ticket, record.ticket, 'BYSCORE')[1]
  return record.task
end

-- Nothing undoes a removal. Each change is also listed in `records` under the lease's id, as
-- `index:change`, and a heartbeat replies with that list.
function leases.change_record(record, change)
  if record.change == change or record.change == 'removed' then return end
  record.change = change
  leases.write_record(record)
  local id, index = sub(record.ticket, 1, -5), sub(record.ticket, -4)
  call('HSET', keys.records, id, (call('HGET', keys.records, id) or '') .. index .. ':' .. change .. ' ')
end

-- A record that has a change can have notes beside it.
--   data       The task's data before an add that was 'kept'.
--   forgotten  The call `forget` keeps its attempt out of the history.
--   tentative  The due time of a next run that only an add with `replace=False` has booked.
function leases.note_field(ticket, name)
  return ticket .. ':' .. name
end

-- The task's next run is wanted, however this attempt ends.
function leases.confirm_next_run(record)
  if record.change ~= '-' then call('HDEL', keys.records, leases.note_field(record.ticket, 'tentative')) end
end

function leases.delete_record(record)
  if not record.is_stored then return end
  local ticket = record.ticket
  call('ZREMRANGEBYSCORE', keys.running, ticket, ticket)
  call('HDEL', keys.records, ticket)
  if record.change == '-' then return end
  local note = leases.note_field
  call('HDEL', keys.records, note(ticket, 'data'), note(ticket, 'forgotten'), note(ticket, 'tentative'))
end

return leases
