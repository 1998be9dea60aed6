// Waits 20 times for 20 ms, below two methods. With an argument, it first waits for its input.
using System;
using System.Runtime.CompilerServices;
using System.Threading;

static class Orders {
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void WaitForStock() => Thread.Sleep(20);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void PlaceOrder() => WaitForStock();

    static void Main(string[] arguments) {
        Console.WriteLine("ready " + Environment.ProcessId);
        if (arguments.Length > 0) Console.In.Read();
        for (int order = 0; order < 20; order++) PlaceOrder();
    }
}
