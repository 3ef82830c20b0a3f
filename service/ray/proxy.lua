-- Answers once the request's body has come, which is dropped: a client hears no reply in mid-upload.

local busy, absent = ...
local PIECE, MOST_PIECES = 64 * 1024, 2048 -- past 128 MiB it answers anyway

local function service(status, retry_after, body)
  return function(applet)
    for _ = 1, MOST_PIECES do
      if #applet:receive(PIECE) < PIECE then break end
    end
    local pause = applet:get_var("txn.pause")
    if pause then core.msleep(pause) end
    applet:set_status(status)
    applet:add_header("content-type", "application/json")
    applet:add_header("content-length", #body)
    applet:add_header("retry-after", retry_after)
    applet:start_response()
    applet:send(body)
  end
end

core.register_service("busy", "http", service(429, 1, busy))
core.register_service("absent", "http", service(503, 5, absent))
