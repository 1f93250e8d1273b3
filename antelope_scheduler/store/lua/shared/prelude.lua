-- These names are there in every file, along with `args`, `keys` and `require`; see scripts.py.
local call, concat = redis.call, table.concat
local find, format, match, sub = string.find, string.format, string.match, string.sub

-- A reply ends once it has so many bytes, as in paging.py.
local PAGE_BYTES = 2 ^ 20

local function exists(key)
  return call('EXISTS', key) == 1
end

-- script_types.py writes calls of these functions, to read the arguments and to write the reply.
-- Before them comes the queue's channel, on which workers are woken.
local channel, words_read = ARGV[1], 1

local function read_word()
  words_read = words_read + 1
  return ARGV[words_read]
end

local function read_words()
  local first = words_read + 2
  words_read = words_read + 1 + ARGV[words_read + 1]
  return {unpack(ARGV, first, words_read)}
end

local function read_list(read_item)
  local items = {}
  for i = 1, tonumber(read_word()) do
    items[i] = read_item()
  end
  return items
end

local function write_fields(value, write)
  return value and write(value) or false
end

local function write_list(values, write)
  local items = {}
  for i = 1, #values do
    items[i] = write(values[i])
  end
  return items
end
