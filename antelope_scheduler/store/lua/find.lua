-- Say where tasks are, at one instant. With their data, the reply may end early to stay small.
local whereabouts = require('whereabouts')

local states, room = {}, PAGE_BYTES
for at, place in ipairs(whereabouts.of(args.tasks)) do
  local state = {members = place.members, failed_at = place.failed_at}
  local lease = place.record and require('leases').of_ticket(place.record.ticket)
  if lease then
    state.claim = {
      retry = place.record.retry, score = place.record.score, worker = lease.worker, at = lease.at,
      is_removed = place.record.change == 'removed',
    }
  end
  if args.with_data and (place.is_live or place.failed_at) then state.data = call('HGET', keys.data, args.tasks[at]) end
  states[at], room = state, room - #(state.data or '')
  if room <= 0 then break end
end
return states
