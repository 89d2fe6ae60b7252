-- For wrk: post each line of the file that is named after `--`, in turn, and print the figures as JSON.
local requests, sent = {}, 0

function init(args)
  for line in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, line)
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.connect
  local figures = '{"per_s": %f, "p99_ms": %f, "failed": %d}\n'
  io.write(figures:format(1e6 * summary.requests / summary.duration, latency:percentile(99) / 1e3, failed))
end
