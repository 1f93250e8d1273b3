-- Which allowance a task takes from, if its limit has a `by`.
--
-- The allowance is named `LIMIT\254DIGEST`. A value is customers' text, so keys and messages have
-- only its digest. Tasks that have no value share a digest of zeros.
local values = {}

local byte, BRACE, BACKSLASH = string.byte, string.byte('{\\', 1, 2)
-- Reading a byte takes about so many times longer than only passing over it.
local QUICK_COST, DECODED_COST = 3, 16

-- Most infos have the field before all nested objects or after them all, where it must be at the top
-- level, and with a plain string or an integer in it. `key` is how the field begins.
local function read_quickly(member, start, key)
  local at, colon = find(member, key, start, true)
  local nested_at = find(member, '{', start + 1, true)
  while at and nested_at and at > nested_at and find(member, '}', colon, true) ~= #member do
    at, colon = find(member, key, colon, true)
  end
  if not at or byte(member, start) ~= BRACE or byte(member, at - 1) == BACKSLASH then return nil end
  return match(member, '^ ?"([^"\\]*)"', colon + 1) or match(member, '^ ?(%-?%d+)[,}]', colon + 1)
end

local function field_of(info, field)
  local is_json, object = pcall(cjson.decode, info)
  if is_json and type(object) == 'table' then return object[field] end
end

local function decode(info, field)
  local value = field_of(info, field)
  if type(value) == 'number' and math.abs(value) >= 2 ^ 53 then -- It was rounded, so read it as a string.
    local pattern = '("' .. string.gsub(field, '%p', '%%%0') .. '"%s*:%s*)(%-?%d+)(%s*[,}])'
    value = field_of(string.gsub(info, pattern, '%1"%2"%3'), field)
  end
  if type(value) == 'number' then return format('%.16g', value) end
  if type(value) == 'string' or type(value) == 'boolean' then return tostring(value) end
end

-- Returns the reason of the member's allowance, and what reading it has cost, in bytes passed.
function values.reason_of(member, kind)
  local by, start, cost = kind.by, kind.length + 1, QUICK_COST
  local value = read_quickly(member, start, by.key)
  if not value then value, cost = decode(sub(member, start), by.field) or false, DECODED_COST end
  if not by.reasons[value] then
    by.reasons[value] = by.reason .. '\254' .. (value and sub(redis.sha1hex(value), 1, 16) or string.rep('0', 16))
  end
  return by.reasons[value], cost * #member
end

return values
