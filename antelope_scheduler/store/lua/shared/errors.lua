-- What is kept about attempts that failed: the failed set, and the errors of failures and retries.
--
-- An error is stored as `due detail`, where only a retry has a due time. A detail is
-- `attempts digest messages`. Its digest names a traceback that many errors can share.
local waiting = require('waiting')
local errors = {}

local function count_use(stored, change, traceback)
  local digest = stored and match(stored, '^%S* %S* (%x+)')
  if not digest then return end
  if call('HINCRBY', keys.tracebacks, digest .. '#', change) <= 0 then
    call('HDEL', keys.tracebacks, digest, digest .. '#')
  elseif traceback then
    call('HSET', keys.tracebacks, digest, traceback)
  end
end

local function store(field, value, traceback)
  count_use(value, 1, traceback)
  count_use(call('HGET', keys.errors, field), -1)
  call('HSET', keys.errors, field, value)
end

-- Delete the error under a field, and the entry of that name in the index of high retries.
function errors.delete(field)
  local stored = call('HGET', keys.errors, field)
  if not stored then return end
  count_use(stored, -1)
  call('HDEL', keys.errors, field)
  call('ZREM', keys.retry_index, field)
end

local function retry_field(task, retry)
  return waiting.digest(task) .. ':' .. retry
end

local function stored_detail(field)
  return match(call('HGET', keys.errors, field) or '', '^%S* (.*)$')
end

function errors.retry_detail(task, retry)
  return stored_detail(retry_field(task, retry))
end

-- Call this when a retry has been stored. With no `detail`, it keeps the error that it had.
function errors.note_retry(task, retry, score, detail, traceback)
  local field, is_high = retry_field(task, retry), tonumber(retry) > waiting.NODE_RETRIES
  detail = detail or stored_detail(field)
  -- A high retry always has an error, as that is how tidy.lua comes upon its entry in the index.
  if detail or is_high then store(field, score .. ' ' .. (detail or '0  '), traceback) end
  if is_high then call('ZADD', keys.retry_index, 0, field) end
end

function errors.forget_retry(task, retry)
  errors.delete(retry_field(task, retry))
end

-- Take a member out of the queue, with what is kept about it. Returns whether it was there.
function errors.remove_member(task, retry, has_no_crashes)
  local member = waiting.member(task, retry)
  if call('ZREM', keys.queue, member) == 0 then return false end
  if not has_no_crashes then call('ZREM', keys.suspects, member) end
  if retry ~= '-' then errors.forget_retry(task, retry) end
  return true
end

function errors.failure_detail(task)
  return stored_detail(waiting.digest(task))
end

function errors.put_failure(task, at, detail, traceback)
  call('ZADD', keys.failures, at, task)
  store(waiting.digest(task), ' ' .. detail, traceback)
end

function errors.delete_failure(task)
  if call('ZREM', keys.failures, task) == 1 then errors.delete(waiting.digest(task)) end
end

return errors
