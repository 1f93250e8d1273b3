-- Take steps in order, and record each one's tokens with it. If Redis knows any of the tokens, no
-- step is taken, and the caller tries again without those changes.
local clock = require('clock')
local now = format('%d', clock.now())

local function record(tokens)
  local words = {}
  for at, token in ipairs(tokens) do
    words[2 * at - 1], words[2 * at] = now, token
  end
  call('ZADD', keys.tokens, unpack(words))
end

local tokens, known = {}, {}
for _, step in ipairs(args.steps) do
  for _, token in ipairs(step.tokens) do table.insert(tokens, token) end
end
for at, score in ipairs(call('ZMSCORE', keys.tokens, unpack(tokens))) do
  if score then table.insert(known, tokens[at]) end
end
if #known > 0 then
  clock.write_even_if_full()
  record(known) -- Their rows are still there, so others may be sending them too.
  return {known = known, replies = {}}
end

local replies = {}
for at, step in ipairs(args.steps) do
  -- Each script is to find its own arguments, and modules that remember nothing of the one before.
  args, loaded = step.add or step.remove or step.move, {}
  replies[at] = {
    added = step.add and require('../add'),
    removed = step.remove and require('../remove'),
    moved = step.move and require('../move'),
  }
  -- The task is claimed, and the caller must try to withdraw it before this step can be taken.
  if step.move and replies[at].moved.ticket then break end
  if step.remove then clock.write_even_if_full() end
  record(step.tokens)
end
return {known = known, replies = replies}
