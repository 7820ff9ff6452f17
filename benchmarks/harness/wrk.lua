-- wrk's script: every request has its own id and text, and every reply is checked against them.
-- The arguments are:
--   1 and 2. The request's head and body, in which @ID@, @TEXT@ and @TRACE@ are filled in.
--   3. A text that every reply must contain, or "" if a reply must echo its request's text.
--   4 and 5. The length of the shortest and of the longest text.

local ffi = require("ffi")
ffi.cdef("int memcmp(const char *, const char *, size_t);")

local head, after_trace, before_id, before_text, after_text, fixed_reply, least, most
local letters
local id, pending = 0, {}
right, wrong, example = 0, 0, "" -- These are global, so that done() can read them.

function init(args)
  head, after_trace = args[1]:match("^(.-)@TRACE@(.*)$")
  head = head or args[1]
  before_id, before_text, after_text = args[2]:match('^(.-)"@ID@"(.-)@TEXT@(.*)$')
  fixed_reply, least, most = args[3], tonumber(args[4]), tonumber(args[5])
  local block = {}
  for i = 1, 4096 do block[i] = string.char(math.random(97, 122)) end
  letters = table.concat(block):rep(math.ceil(most / 4096)):sub(1, most - 8)
end

-- A text is the request's eight-digit id, followed by letters. The letters are shared between
-- requests where possible, because copying large texts would make wrk slower than the server.
function request()
  id = id + 1
  local number = tostring(10000000 + id)
  local filler = least == most and letters or letters:sub(1, math.random(least, most) - #number)
  pending[number] = filler
  local trace = after_trace and ("%032x-%016x"):format(id, id) .. after_trace or ""
  local length = #before_id + #number + #before_text + #number + #filler + #after_text
  return head .. trace .. "Content-Length: " .. length .. "\r\n\r\n"
    .. before_id .. number .. before_text .. number .. filler .. after_text
end

local function is_right(status, body)
  -- The id comes before or after a result of any size, so look only at the two ends.
  local pattern = '"id":%s*(%d+)%D'
  local number = body:sub(1, 200):match(pattern) or body:match(pattern, -200)
  local filler = pending[number]
  if status ~= 200 or not filler then return false end
  pending[number] = nil
  if fixed_reply ~= "" then
    return body:find(fixed_reply, 1, true) and not body:find('"isError":%s*true')
  end
  local _, offset = body:find('"' .. number, 1, true)
  return offset and body:byte(offset + #filler + 1) == ('"'):byte()
    and ffi.C.memcmp(ffi.cast("const char *", body) + offset, filler, #filler) == 0
end

function response(status, _, body)
  if right + wrong == 0 then
    print("answering")
    io.stdout:flush()
  end
  if is_right(status, body) then
    right = right + 1
  else
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 200):gsub("%s", " ")
  end
end

local worker

function setup(thread) worker = thread end

function done(summary, latency)
  local errors = summary.errors
  print("result", worker:get("right"), worker:get("wrong"),
    errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration, latency:percentile(50), latency:percentile(99), worker:get("example"))
end
