import java.io.IOException;
import java.net.*;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/**
 * A server with a thread for each of 32 clients, which is short of CPUs. A request builds a document
 * and waits 2 ms for a backend. Each line of input prints their number.
 */
public class Server {
    static final AtomicInteger served = new AtomicInteger();

    interface Exchange { void run() throws IOException; }

    static int render() {
        StringBuilder document = new StringBuilder();
        for (int item = 0; item < 10_000; item++) document.append("item ").append(item);
        return document.toString().hashCode();
    }

    static void repeat(Exchange exchange) {
        Thread thread = new Thread(() -> {
            try {
                while (true) exchange.run();
            } catch (IOException error) {
                throw new java.io.UncheckedIOException(error);
            }
        });
        thread.setDaemon(true);
        thread.start();
    }

    public static void main(String[] arguments) throws Exception {
        ServerSocket listener = new ServerSocket(0, 64, InetAddress.getLoopbackAddress());
        for (int count = 0; count < 32; count++) {
            Socket client = new Socket(listener.getInetAddress(), listener.getLocalPort());
            Socket connection = listener.accept();
            repeat(() -> {
                client.getOutputStream().write(1);
                client.getInputStream().read();
            });
            repeat(() -> {
                connection.getInputStream().read();
                int answer = render();
                LockSupport.parkNanos(2_000_000);
                served.incrementAndGet();
                connection.getOutputStream().write(answer);
            });
        }
        Thread.sleep(3000);
        System.out.println("ready " + ProcessHandle.current().pid());
        while (System.in.read() >= 0) System.out.println("ready " + served);
    }
}
