-- Refuses a request once its body has come, which is read and dropped.

local body = ...
local PIECE, MOST_PIECES = 64 * 1024, 2048

core.register_service("refuse", "http", function(applet)
  for _ = 1, MOST_PIECES do
    if #applet:receive(PIECE) < PIECE then break end
  end
  local pause = applet:get_var("txn.pause")
  if pause then core.msleep(pause) end
  applet:set_status(429)
  applet:add_header("content-type", "application/json")
  applet:add_header("content-length", #body)
  applet:start_response()
  applet:send(body)
end)
