-- Put before each script. KEYS 7 and 8 (retries, failed) appear only in the writes of settle.lua.
--
-- A full Redis lets a script write only if its first write frees memory, so each begins with a
-- removal. Scores stay strings, because Lua would print them rounded.
local queue, leases, fences, batches, crashes, paused = unpack(KEYS, 1, 6)
local call, concat = redis.call, table.concat

local time = call('TIME')

local function expiry(lease_ms)
  return string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000) + lease_ms)
end

-- The fields of `batches` that hold a lease's header and chunks. Its fence ends in their number.
local function batch_fields(id, fence)
  local fields = {id}
  for i = 1, tonumber(string.match(fence, '%d+$')) do
    fields[i + 1] = id .. ':' .. i
  end
  return fields
end

local function read_lease(id, fence)
  return {id, fence, call('HMGET', batches, unpack(batch_fields(id, fence)))}
end

