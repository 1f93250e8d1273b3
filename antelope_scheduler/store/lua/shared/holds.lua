-- Allowances under which no task starts for a while, as a handler has asked with `Postpone`.
--
-- `holds` has `until handler:{"field":value}` under the allowance's name. The text after the time
-- is for people to read, and has the form of a task so that `forget` can judge it like one.
local clock = require('clock')
local holds = {}
local any_holds

-- The milliseconds for which the allowance is still held, or nil. A hold that is over is deleted.
function holds.left(name)
  if any_holds == nil then any_holds = exists(keys.holds) end
  local hold = any_holds and call('HGET', keys.holds, name)
  if not hold then return nil end
  local left = math.ceil(match(hold, '^%S+') - clock.now())
  if left > 0 then return left end
  call('HDEL', keys.holds, name)
end

-- The later time wins.
function holds.set(name, ends_at, text)
  if ends_at - clock.now() <= (holds.left(name) or 0) then return end
  call('HSET', keys.holds, name, ends_at .. ' ' .. text)
  any_holds = true
end

return holds
