-- Read the starts of a few members at each of some ranks, until the members add up to the byte limit.
local starts, room = {}, PAGE_BYTES
for _, rank in ipairs(args.ranks) do
  for _, member in ipairs(call('ZRANGE', args.key, rank, rank + args.length - 1)) do
    starts[#starts + 1] = sub(member, 1, args.kept_bytes)
    room = room - #member
  end
  if room <= 0 then break end
end
return starts
