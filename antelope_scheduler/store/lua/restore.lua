-- Store tasks as a backup has them. Returns how many of their members are new in the queue.
local data, errors, whereabouts = require('data'), require('errors'), require('whereabouts')
local waiting, wake, walks = require('waiting'), require('wake'), require('walks')

local function restore_members(saved, place)
  local new, is_saved = 0, {}
  for _, each in ipairs(saved.members) do
    new = new + call('ZADD', keys.queue, each.score, waiting.member(saved.task, each.retry))
    if each.retry ~= '-' then errors.note_retry(saved.task, each.retry, each.score) end
    is_saved[each.retry] = true
  end
  for _, each in ipairs(place.members) do
    if not is_saved[each.retry] then errors.remove_member(saved.task, each.retry) end
  end
  if place.record then require('leases').confirm_next_run(place.record) end
  wake.workers()
  return new
end

local tasks, has_members = {}, false
for at, saved in ipairs(args.tasks) do
  tasks[at], has_members = saved.task, has_members or #saved.members > 0
end
if not has_members then require('clock').write_even_if_full() end -- The migration needs this.

local new, has_data = 0, exists(keys.data)
for at, place in ipairs(whereabouts.of(tasks)) do
  local saved = args.tasks[at]
  local takes_members = #saved.members > 0 and (args.replace or not place.is_live)
  local failure = saved.failure
  local takes_failure = failure and (not place.failed_at or tonumber(failure.at) > tonumber(place.failed_at))
  if takes_members then new = new + restore_members(saved, place) end
  if takes_failure then errors.put_failure(saved.task, failure.at, failure.detail, failure.traceback) end
  local takes_data = takes_members or (takes_failure and not place.is_live)
  if takes_data and (saved.data or has_data) then
    data.set(saved.task, saved.data)
    has_data = true
  end
  if takes_members or takes_failure then walks.note(saved.task) end
end
wake.send()
return new
