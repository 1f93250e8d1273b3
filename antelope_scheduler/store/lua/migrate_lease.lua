-- Hand back the tasks of a lease in version 1 of the keys; see migration.py.
local ending, leases, wake = require('ending'), require('leases'), require('wake')
require('clock').write_even_if_full()

-- The fence says which of its tasks are left. Another process may have moved them already.
if (call('HGET', keys.old_fences, args.lease_id) or '') ~= args.fence then return end
for _, record in ipairs(args.tasks) do
  record.crashes, record.change, record.permit = math.min(args.crashes + 1, leases.ALONE), '-', ''
  ending.conclude(record, {kind = 'interrupted'})
end
if args.next_fence then
  call('HSET', keys.old_fences, args.lease_id, args.next_fence)
else
  call('ZREM', keys.old_leases, args.lease_id)
  call('HDEL', keys.old_fences, args.lease_id)
  call('HDEL', keys.old_batches, args.lease_id)
  for chunk = 1, args.chunks do
    call('HDEL', keys.old_batches, args.lease_id .. ':' .. chunk)
  end
end
wake.send()
