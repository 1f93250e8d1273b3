-- Delete some of the tokens that are over an hour old. Returns whether there are more.
local HOUR, MOST = 3600000, 2000
local lapsed = call('ZCOUNT', keys.tokens, '-inf', require('clock').now() - HOUR)
if lapsed > 0 then call('ZREMRANGEBYRANK', keys.tokens, 0, math.min(lapsed, MOST) - 1) end
return lapsed > MOST
