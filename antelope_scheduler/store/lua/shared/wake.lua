-- Telling the workers that there may be something new to claim.
local wake = {reopened = {}}
local is_wanted, listed = false, {}

function wake.workers()
  is_wanted = true
end

-- A reason for holding tasks back may have gone. Naming it spares the workers a check of them all.
function wake.reopen(reason)
  is_wanted = true
  if not listed[reason] then table.insert(wake.reopened, reason) end
  listed[reason] = true
end

-- An ACL may refuse the channels. Workers also poll, so that is no reason to fail.
function wake.send()
  if wake.reopened[1] then
    redis.pcall('PUBLISH', channel .. '.Python', concat(wake.reopened, '\255'))
  end
  if is_wanted then redis.pcall('PUBLISH', channel, 'update') end
end

return wake
