// Serves requests from clients of its own on the thread pool. With an argument, each blocks on a task.
using System;
using System.Linq;
using System.Net;
using System.Net.Sockets;
using System.Threading;
using System.Threading.Tasks;

static class Starved {
    static async Task<int> LoadPrice() {
        await Task.Delay(5);
        return 42;
    }

    static async Task Converse(Socket connection, bool blocks) {
        var message = new byte[100];
        while (await connection.ReceiveAsync(message) > 0) {
            message[0] = (byte)(blocks ? LoadPrice().Result : await LoadPrice());
            await connection.SendAsync(message);
        }
    }

    static void Main(string[] arguments) {
        ThreadPool.SetMinThreads(2, 2);
        var listener = new TcpListener(IPAddress.Loopback, 0);
        listener.Start();
        foreach (var _ in Enumerable.Range(0, 48)) {
            var client = new Socket(SocketType.Stream, ProtocolType.Tcp);
            client.Connect(listener.LocalEndpoint);
            Converse(listener.AcceptSocket(), arguments.Length > 0);
            new Thread(() => {
                Thread.Sleep(300);
                for (var message = new byte[100]; ; Thread.Sleep(20)) {
                    client.Send(message);
                    client.Receive(message);
                }
            }) { IsBackground = true }.Start();
        }
        Console.WriteLine("ready " + Environment.ProcessId);
        Console.In.Read();
    }
}
