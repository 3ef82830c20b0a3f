-- Replies after which HAProxy reads and drops the rest of the body. After one of its own it would
-- close the connection, and many clients hear no reply in mid-upload.

local busy, absent, cannot_start, failure_file = ...
local PIECE, MOST_PIECES = 64 * 1024, 2048 -- 128 MiB

-- See failure.py.
local function start_failed()
  local file = io.open(failure_file)
  if file then file:close() end
  return file ~= nil
end

local function absence() return start_failed() and cannot_start or absent end

local function service(status, retry_after, make_body)
  return function(applet)
    local body = make_body()
    local pause = applet:get_var("txn.pause")
    if pause then
      for _ = 1, MOST_PIECES do -- or the body would fill buffers while it waits
        if #applet:receive(PIECE) < PIECE then break end
      end
      core.msleep(pause)
    end
    applet:set_status(status)
    applet:add_header("content-type", "application/json")
    applet:add_header("content-length", #body)
    applet:add_header("retry-after", retry_after)
    applet:start_response()
    applet:send(body)
  end
end

core.register_service("busy", "http", service(429, 1, function() return busy end))
core.register_service("absent", "http", service(503, 5, absence))
core.register_fetches("absence", absence)
core.register_fetches("start_failed", function() return start_failed() and 1 or 0 end)
