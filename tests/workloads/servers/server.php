<?php
// A server for the benchmark, with a process for each connection, which prints its port. A request
// encodes a document and waits 2 ms for a backend.
$document = array_map(fn (int $id): array => ["id" => $id, "name" => "item $id"], range(1, 3000));
$listener = stream_socket_server("tcp://127.0.0.1:0");
echo "ready ", parse_url(stream_socket_get_name($listener, false), PHP_URL_PORT), "\n";
do {
    $connection = stream_socket_accept($listener, -1);
} while (pcntl_fork() > 0);

while ($message = fread($connection, 1)) {
    json_encode($document);
    usleep(2000);
    fwrite($connection, $message);
}
