require "json"
require "net/http"

GATEWAY = ENV.fetch("ACKGATE_URL", "http://localhost:50051")
HEADERS = { "Content-Type" => "application/json", "Authorization" => "Bearer #{ENV["ACKGATE_TOKEN"]}" }

def handle(body)
  order = JSON.parse(body)
  puts "fulfilled #{order.fetch("id")}"
end

# Tries again while the gateway is away or busy. Any other error ends the worker.
def call(method, request)
  url = URI("#{GATEWAY}/ackgate.v1.GatewayService/#{method}")
  reply = Net::HTTP.post(url, JSON.generate(queue: "orders", **request), HEADERS)
  again = reply.code.match?(/429|5../) || (method != "Lease" && reply.body.include?("OUTCOME_UNAVAILABLE"))
  raise IOError, reply.body if again
  reply.code == "200" ? JSON.parse(reply.body) : abort(reply.body)
rescue IOError, SystemCallError, SocketError, Timeout::Error => e
  warn "#{method}: #{e.message}"
  sleep 1
  retry
end

$stdout.sync = true
loop do
  call("Lease", wait: "20s").fetch("deliveries", []).each do |delivery|
    handle(delivery["message"].fetch("body", "").unpack1("m"))
  rescue StandardError => e
    call("Nack", leaseIds: [delivery["leaseId"]], reason: e.message.dup.force_encoding("UTF-8").scrub)
  else
    call("Ack", leaseIds: [delivery["leaseId"]])
  end
end
