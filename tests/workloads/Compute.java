import java.lang.management.ManagementFactory;

/** Computes three times as long under one caller as under another, and says how long. */
public class Compute {
    static volatile long sink;

    static long cpuTime() {
        return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
    }

    static long mix(long value) {
        for (int round = 0; round < 20_000; round++) value = value * 31 + (value >>> 7);
        return value;
    }

    static long spend(long nanos) {
        long began = cpuTime();
        while (cpuTime() - began < nanos) sink = mix(sink);
        return cpuTime() - began;
    }

    static long priceOrders() {
        return spend(150_000_000);
    }

    static long renderPage() {
        return spend(50_000_000);
    }

    public static void main(String[] arguments) {
        long pricing = 0, rendering = 0;
        for (int round = 0; round < 10; round++) {
            pricing += priceOrders();
            rendering += renderPage();
        }
        System.out.println("priceOrders " + pricing + "\nrenderPage " + rendering);
    }
}
