-- Take several steps in order. It stops at one that the caller must take alone, and only an error of
-- the first is raised. A step with a token is taken once, however often it is sent.
local steps, room, replies = args.steps, PAGE_BYTES, {}

-- This writes nothing, but fails on a full Redis. There, a removal would let the adds behind it in.
if #steps > 1 then call('SET', keys.clock, 1, 'XX') end

-- The caller has yet to read the errors of these tasks, and an add or a removal could delete them.
local has_error = {}

local function note_found(tasks, states)
  for at, state in ipairs(states) do
    local last = state.members[#state.members]
    has_error[tasks[at]] = state.failed_at or (last and last.retry ~= '-')
    room = room - #(state.data or '')
  end
end

local function could_delete_an_error(change)
  for _, task in ipairs(change.tasks) do
    if has_error[task] then return true end
  end
end

local function run(step)
  -- Each script is to find its own arguments, and modules that remember nothing of the one before.
  args, loaded = step.add or step.remove or step.move or step.find, {}
  return {
    added = step.add and require('../add'),
    removed = step.remove and require('../remove'),
    moved = step.move and require('../move'),
    found = step.find and require('../find') or {},
  }
end

local function take(step)
  if step.token == '' then return run(step) end
  local is_repeat = call('ZSCORE', keys.tokens, step.token)
  local reply = is_repeat and {found = {}} or run(step)
  if reply.moved and reply.moved.ticket then return reply end
  -- A repeat renews its token, as its row is still there and others may be sending it too.
  local clock = require('clock')
  if not reply.added then clock.write_even_if_full() end
  call('ZADD', keys.tokens, format('%d', clock.now()), step.token)
  return reply
end

for at, step in ipairs(steps) do
  local change = step.add or step.remove
  if room <= 0 or (change and could_delete_an_error(change)) then break end
  local has_worked, reply = true, nil
  if at == 1 then reply = take(step) else has_worked, reply = pcall(take, step) end
  if not has_worked then break end
  replies[at] = reply
  -- A move that gives a ticket has done nothing, as the caller must first try to withdraw the task.
  if reply.moved and reply.moved.ticket then break end
  if step.find then note_found(step.find.tasks, reply.found) end
end
return replies
