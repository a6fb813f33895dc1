-- Send ready-made requests round and round, and check every reply. wrk.py is the other half.
-- Arguments: a file of requests, each ended by NUL; text that every reply must hold; text, or none,
-- that no reply may hold; and, to put an Idempotency-Key on each request, a nonce that no other wrk
-- process has.

local requests, sent = {}, 0
local expect, shun, nonce

-- Global, because done() runs in another Lua state and can only fetch globals from this one.
rejected, first_rejected = 0, ""

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for request in file:read("*a"):gmatch("(%Z+)%z") do
    requests[#requests + 1] = request
  end
  file:close()
  expect, shun, nonce = args[2], args[3], args[4]
  collectgarbage()

  -- wrk starts its clock when this returns. Wait until the other processes are ready too.
  print("ready")
  io.flush()
  io.read()
end

function request()
  sent = sent + 1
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
  if status >= 300 or not fits or headers["Idempotent-Replayed"] then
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
  local errors = summary.errors
  print(
    "result",
    summary.requests,
    summary.duration,
    latency:percentile(50),
    errors.connect + errors.read + errors.write + errors.timeout,
    thread:get("rejected"),
    thread:get("first_rejected")
  )
end
