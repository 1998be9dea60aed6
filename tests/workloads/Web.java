import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/**
 * The JDK's HTTP server with a pool of threads, on the port that is given. Each request renders a
 * page, and every fourth saves it under a lock.
 */
public class Web {
    static final AtomicInteger served = new AtomicInteger();

    static synchronized void savePage() {
        LockSupport.parkNanos(60_000_000);
    }

    static void handle(HttpExchange exchange) throws IOException {
        StringBuilder page = new StringBuilder();
        for (int item = 0; item < 20_000; item++) page.append("item ").append(item);
        if (served.getAndIncrement() % 4 == 0) savePage();
        byte[] bytes = page.toString().getBytes();
        exchange.sendResponseHeaders(200, bytes.length);
        exchange.getResponseBody().write(bytes);
        exchange.close();
    }

    public static void main(String[] arguments) throws IOException {
        int port = Integer.parseInt(arguments[0]);
        HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), port), 0);
        server.createContext("/", Web::handle);
        server.setExecutor(Executors.newFixedThreadPool(4));
        server.start();
    }
}
