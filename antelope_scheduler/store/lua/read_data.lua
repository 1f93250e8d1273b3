-- Read the data of tasks. Sizes are known only once read, so the reply ends at the byte limit.
local texts, room = {}, PAGE_BYTES
for at, task in ipairs(args.tasks) do
  texts[at] = call('HGET', keys.data, task)
  room = room - #(texts[at] or '')
  if room <= 0 then break end
end
return texts
