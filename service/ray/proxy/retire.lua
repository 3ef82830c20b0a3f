-- Ends a proxy that has been replaced. Ray starts a new one whenever replicas change.
--
-- The old one takes no new connection, and ends by itself after its last. But a stream of events
-- has no end, so old proxies would pile up, and Ray could never drain their node. So once Ray's
-- time for it is up, it ends as soon as it carries no POST. Those are the requests whose work would
-- be lost, such as a long /track; a stream's client connects again.

local stop_seconds = tonumber((...))
local CHECK_MS = 500

local function posts()
  local counts = core.backends.posts.stktable:lookup("0")
  return counts and counts.conn_cur or 0
end

core.register_task(function()
  while core.get_info().Stopping == 0 do core.msleep(CHECK_MS) end
  core.sleep(stop_seconds)
  while posts() > 0 do core.msleep(CHECK_MS) end
  os.exit(0)
end)
