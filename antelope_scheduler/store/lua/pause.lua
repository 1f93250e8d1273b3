-- Pause the queue or one handler, even on a full Redis.
require('clock').write_even_if_full()
if not args.name then return call('SET', keys.paused, 1, 'NX') ~= false end
return call('SADD', keys.paused_handlers, args.name) == 1
