// A server for the benchmark, which prints its port. A request builds a document and waits 2 ms for a backend.
using System;
using System.Net;
using System.Net.Sockets;
using System.Text;
using System.Threading.Tasks;

static class Server {
    static byte Render() {
        var document = new StringBuilder();
        for (var item = 0; item < 30_000; item++) document.Append("item ").Append(item);
        return (byte)document.Length;
    }

    static async Task Converse(Socket connection) {
        var message = new byte[1];
        while (await connection.ReceiveAsync(message) > 0) {
            message[0] = Render();
            await Task.Delay(2);
            await connection.SendAsync(message);
        }
    }

    static async Task Main() {
        var listener = new TcpListener(IPAddress.Loopback, 0);
        listener.Start();
        Console.WriteLine($"ready {((IPEndPoint)listener.LocalEndpoint).Port}");
        while (true) Converse(await listener.AcceptSocketAsync());
    }
}
