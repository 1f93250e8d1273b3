-- Find a member's rank, and tell how many entries from there on fit a page, judging by a sample.
-- Reading every member here would take three times as long as sending it to the caller.
local STRIDE = 61

local rank = call('ZRANK', args.key, args.member)
if not rank then return {rank = 0, size = 0} end
local size, room = 0, PAGE_BYTES
while size + STRIDE <= args.most do
  local sampled = call('ZRANGE', args.key, rank + size + STRIDE - 1, rank + size + STRIDE - 1)[1]
  if not sampled then break end
  room = room - STRIDE * #sampled
  if room < 0 then break end
  size = size + STRIDE
end
return {rank = rank, size = size}
