// A server for the benchmark, which prints its port. A request encodes a document and waits 2 ms for a backend.
const net = require("node:net");

const items = Array.from({ length: 3000 }, (_, id) => ({ id, name: `item ${id}` }));

const server = net.createServer((connection) => {
  connection.on("error", () => connection.destroy());
  connection.on("data", (message) => {
    JSON.stringify(items);
    setTimeout(() => connection.write(message), 2);
  });
});
server.listen(0, "127.0.0.1", () => {
  console.log(`ready ${/** @type {net.AddressInfo} */ (server.address()).port}`);
});
