-- Send ready-made requests round and round, and check every reply. wrk.py is the other half.
-- Arguments: a file of requests, each ended by NUL; the status of every reply, or 0 for any; text
-- that it must hold; text, or none, that it may not; "once", to send no request twice; and, to put an
-- Idempotency-Key on each request, a nonce that no other wrk process has.

local ffi = require("ffi")
ffi.cdef("typedef struct { long s, us; } moment; int gettimeofday(moment *, void *);")
local moment = ffi.new("moment")

local function now_us()
  ffi.C.gettimeofday(moment, nil)
  return tonumber(moment.s) * 1e6 + tonumber(moment.us)
end

local requests, sent = {}, 0
local success, expect, shun, once, nonce, began_us

-- Global, because done() runs in another Lua state and can only fetch globals from this one.
rejected, first_rejected, ran_out_us = 0, "", nil

function init(args)
  local file = assert(io.open(args[1], "rb"))
  local all, start = file:read("*a"), 1
  while start <= #all do
    local stop = all:find("\0", start, true)
    requests[#requests + 1] = all:sub(start, stop - 1)
    start = stop + 1
  end
  file:close()
  success, expect, shun = tonumber(args[2]), args[3], args[4]
  once, nonce = args[5] == "once", args[6]
  collectgarbage()

  -- wrk starts its clock when this returns. Wait until the other processes are ready too.
  print("ready")
  io.flush()
  io.read()
  began_us = now_us()
end

function request()
  sent = sent + 1
  if once and sent > #requests then
    ran_out_us = now_us() - began_us
    return "" -- The connection falls silent.
  end
  local request = requests[sent % #requests + 1]
  if nonce then
    local header = ("\r\nIdempotency-Key: %d-%s-%09d\r\n"):format(os.time(), nonce, sent)
    request = request:gsub("\r\n", header, 1)
  end
  return request
end

function response(status, headers, body)
  local fits = body:find(expect, 1, true) and (shun == "" or not body:find(shun, 1, true))
  -- A replay is a success that wrote nothing.
  if (status ~= success and success ~= 0) or not fits or headers["Idempotent-Replayed"] then
    rejected = rejected + 1
    if rejected == 1 then
      first_rejected = status .. " " .. body:sub(1, 200):gsub("[^ -~]", " ")
    end
  end
end

local thread

function setup(only_thread)
  thread = only_thread
end

function done(summary, latency)
  local errors, percentiles = summary.errors, {}
  for step = 1, 200 do
    percentiles[step] = latency:percentile(math.min(step / 2, 99.99))
  end
  print(
    "result",
    summary.requests,
    thread:get("ran_out_us") or summary.duration,
    table.concat(percentiles, ","),
    errors.connect + errors.read + errors.write + errors.timeout,
    thread:get("rejected"),
    thread:get("first_rejected")
  )
end
