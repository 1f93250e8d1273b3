-- Read a sorted set by rank. Sizes are known only once read, so the reply ends at the byte limit.
local words, count, room, step = {}, 0, PAGE_BYTES, 2
while count < args.most do
  local rank = args.rank + count
  local page = call('ZRANGE', args.key, rank, rank + math.min(step, args.most - count) - 1, 'WITHSCORES')
  if #page == 0 then return {words = words, has_ended = true} end
  for i = 1, #page, 2 do
    count = count + 1
    words[2 * count - 1], words[2 * count], room = page[i], page[i + 1], room - #page[i]
    -- The caller reads one entry that it has seen already, so a page has at least two.
    if room <= 0 and count > 1 then return {words = words} end
  end
  step = math.min(4 * step, 32)
end
return {words = words}
