-- Add tasks, or move those that are waiting.
local waiting = require('waiting')
local tasks, scores = args.tasks, args.scores

-- Most adds meet no claimed task and no data, which one command can tell.
local is_simple = #args.data == 0 and call('EXISTS', keys.claims, keys.data) == 0
-- A task that does not exist must not inherit data that an earlier one has left behind.
if not is_simple then require('data').drop_unneeded(tasks) end

-- An add moves the next run if there is one, and otherwise replaces the retries.
-- `RETRY-0` is a run that may have begun, so only an add that replaces nothing looks for it.
local next_runs, retries = waiting.find(tasks, args.replace == 'never' and 0 or 1)
-- A task's result is false if nothing changes, '' if it is new, and otherwise its former score.
local results, words, stored = {}, {}, {}
for at = 1, #tasks do
  local task, score = tasks[at], scores[at]
  if task == args.own_task then retries[at] = nil end -- The add was made before that retry.
  local next_run = stored[task] or next_runs[at] -- A task may be given twice.
  local former = next_run or (retries[at] and waiting.earliest(retries[at]).score)
  local is_unchanged = next_run and tonumber(next_run) == tonumber(score)
  results[at] = false
  if not former or (not is_unchanged and waiting.may_move(args.replace, former, score)) then
    results[at], stored[task] = former or '', score
    words[#words + 1] = score
    words[#words + 1] = task
  end
  if next_run or not results[at] then retries[at] = nil end -- Its retries stay.
end

if #words > 0 then call('ZADD', keys.queue, unpack(words)) end
for at, replaced in pairs(retries) do
  for _, member in ipairs(replaced) do
    require('errors').remove_member(tasks[at], member.retry)
  end
end
for at = 1, #tasks do
  if results[at] and results[at] ~= '' then require('walks').note(tasks[at]) end
end
local claimed = is_simple and {} or require('adding').follow_up(next_runs, results)

-- An ACL may refuse the channel. Workers also poll, so that is no reason to fail.
local woken = #words > 0 and redis.pcall('PUBLISH', channel, 'update')
return {results = results, claimed = claimed, refused_wake_up = type(woken) == 'table' and woken.err}
