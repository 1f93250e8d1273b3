-- The reasons for which a claim leaves a due task in the queue.
--
--   ''           Its handler is foreign to this worker. That never goes away.
--   pause:NAME   Its handler is paused.
--   limit:NAME   Its allowance has no room. That is its limit, or one value's part in it.
--   twin:TICKET  The same task is running, under that ticket.
--   risky:       It has been in two crashes, and the worker has enough of those.
--   solo:        It has been in three, and the worker is not ready to run it alone.
--
-- The worker bookmarks where each reason held tasks back, and comes back when it has gone; see
-- bookmarks.py. A new reason is given in `kind_of` or in claim.lua's `examine`, and tested in
-- `holds`. Whatever ends it must call `wake.reopen`.
local room = require('room')
local reasons = {
  kinds = {}, -- By how their members begin, up to the colon after the handler's name.
  earlier = {}, -- The reasons that hold back tasks before the scan's start. Those must run first.
  listed = {}, -- The reasons whose bookmarks came with this claim.
  handlers = {}, -- The names of this worker's handlers that have been seen.
  foreign = {}, -- The other names that have been seen, with false for a member that is no task.
}

function reasons.holds(reason)
  local sort, name = match(reason, '^(%a+):(.*)$')
  if sort == 'limit' then return room.limit(reason).room <= 0 end
  if sort == 'pause' then return call('SISMEMBER', keys.paused_handlers, name) == 1 end
  if sort == 'twin' then return call('HGET', keys.records, name) ~= false end
  if sort == 'risky' then return args.risky_room == 0 end
  if sort == 'solo' then return not args.solo_room end
  return false
end

-- Returns the handler's name, where `handler:info` begins, and the retry count or '-'.
local function split(member)
  local retry = match(member, '^RETRY%-(%d+):')
  if retry and #retry > 18 then retry = nil end
  local from = retry and #'RETRY-:' + #retry + 1 or 1
  local colon = find(member, ':', from, true)
  return colon and sub(member, from, colon - 1), from, retry or '-'
end

-- If that limit has a `by`: its `reason`, the `field` and its `key` in JSON, and the `reasons` by value.
function reasons.by(limit_reason)
  local field = limit_reason and limit_reason ~= '' and call('HGET', args.handlers_key, 'by:' .. limit_reason)
  return field and {reason = limit_reason, field = field, key = '"' .. field .. '":', reasons = {}}
end

-- What a handler's tasks wait for: a reason, or else the limit that they take from, if any. If that
-- depends on each task's value, its `by` comes third.
local function reason_or_limit(name)
  local limit_reason = call('HGET', args.handlers_key, 'handler:' .. name)
  if not limit_reason then return '' end
  local pause, by = 'pause:' .. name, reasons.by(limit_reason)
  if reasons.earlier[pause] or reasons.holds(pause) then return pause, nil, by end
  if limit_reason == '' or by then return nil, nil, by end
  -- A limit whose bookmark did not come along may have earlier tasks waiting too.
  local is_unknown = args.plan.omits_limits and not reasons.listed[limit_reason]
  if reasons.earlier[limit_reason] or is_unknown then return limit_reason end
  return nil, room.limit(limit_reason)
end

local NO_TASK = {length = 0, reason = ''}
local has_seen_no_task = false

-- What all members that begin like this one have in common: `retry`, and `reason`, `limit` or `by`.
function reasons.kind_of(member)
  local name, from, retry = split(member)
  if not name then
    -- The empty member parks Node's listeners, and is no cause for a warning.
    if member ~= '' and not has_seen_no_task then table.insert(reasons.foreign, false) end
    has_seen_no_task = has_seen_no_task or member ~= ''
    return NO_TASK
  end
  local prefix = sub(member, 1, from + #name)
  if not reasons.kinds[prefix] then
    local reason, limit, by = reason_or_limit(name)
    reasons.kinds[prefix] = {
      prefix = prefix, length = #prefix, from = from, retry = retry, reason = reason, limit = limit, by = by,
    }
    table.insert(reason == '' and reasons.foreign or reasons.handlers, name)
  end
  return reasons.kinds[prefix]
end

-- The kind of a member whose allowance is known.
function reasons.under(kind, limit)
  return {length = kind.length, from = kind.from, retry = kind.retry, reason = kind.reason, limit = limit}
end

-- The member without any `RETRY-n:`. One that has none is not copied, as it may be large.
function reasons.task_in(member, kind)
  return kind.from == 1 and member or sub(member, kind.from)
end

-- Whether this worker could ever run the member.
function reasons.is_ours(member)
  local name = split(member)
  return name and call('HGET', args.handlers_key, 'handler:' .. name)
end

return reasons
