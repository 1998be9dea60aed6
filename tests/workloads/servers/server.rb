# A server for the benchmark, which prints its port. A request encodes a document and waits 2 ms for a backend.
require "json"
require "socket"

DOCUMENT = Array.new(3000) { |id| { id: id, name: "item #{id}" } }

def converse(connection)
  while (message = connection.read(1))
    JSON.generate(DOCUMENT)
    sleep 0.002
    connection.write(message)
  end
end

listener = TCPServer.new("127.0.0.1", 0)
puts "ready #{listener.addr[1]}"
$stdout.flush
loop { Thread.new(listener.accept) { |connection| converse(connection) } }
