-- How many tasks a claim may take under each allowance: a limit, or one value's part in a limit.
local holds, limits, turns = require('holds'), require('limits'), require('turns')
local room = {known = {}}
local numbers = {}

local function read(reason)
  local name = sub(reason, #'limit:' + 1)
  local whole = match(reason, '^[^\254]*')
  numbers[whole] = numbers[whole] or call('HGET', args.handlers_key, whole) or '0 0 0 -'
  local concurrency, rate, window, group = match(numbers[whole], '(%d+) (%d+) (%d+) (%S+)')
  concurrency, rate, window = tonumber(concurrency), tonumber(rate), window + args.delay_ms
  local limit = {reason = reason, line = turns.read(name, group), window = window, held_for = holds.left(name)}
  limit.permit = limits.permit(name, concurrency > 0, rate > 0 and window or nil)

  limit.by_rate = math.huge
  if rate > 0 then
    local started
    started, limit.start_lapses_in = limits.starts(name)
    limit.by_rate = rate - started
  end

  local free, own = math.huge, 0
  if concurrency > 0 then
    local all
    all, own = limits.shares(name, args.worker, args.slots)
    free = concurrency - all
  end

  if math.min(free, limit.by_rate) > 0 and not limit.held_for then limit.offer_lapses_in = turns.offer(limit.line) end
  -- A worker whose share covers all of its slots may claim ahead, unless others wait for a turn.
  -- A value's tasks must start in due order whichever workers have them, so they are not claimed ahead.
  if own + free >= args.slots and whole == reason and not turns.has_others(limit.line) then free = math.huge end
  limit.room = math.min(free, limit.by_rate) - turns.groups_ahead(limit.line)
  if limit.held_for then limit.room = 0 end
  return limit
end

-- The limit of a reason `limit:NAME`. Its `room` is the most tasks that this claim may take.
function room.limit(reason)
  room.known[reason] = room.known[reason] or read(reason)
  return room.known[reason]
end

-- The milliseconds after which a limit that has no room may have some, if time alone can bring that.
function room.opens_in(limit, taken)
  if limit.held_for then return limit.held_for end
  if limit.by_rate <= taken then return limit.start_lapses_in or limit.window end
  return limit.offer_lapses_in
end

return room
