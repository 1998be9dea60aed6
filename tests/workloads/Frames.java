import java.util.concurrent.*;
import java.util.concurrent.locks.LockSupport;

/**
 * Threads that wait in interpreted, compiled and inlined methods. After a line of input it stops the
 * world a few times: to collect garbage, or with the argument `dump` to list its threads.
 */
public class Frames {
    static volatile boolean isWarm;
    static volatile Object liveData;
    static final Object monitor = new Object();

    static int inlined(int round) {
        if (isWarm || round % 4096 == 0) LockSupport.parkNanos(isWarm ? Long.MAX_VALUE : 1);
        return round;
    }

    static int compiled(int round) { return inlined(round) + 1; }

    static void loop() {
        for (int round = 0; ; round++) compiled(round);
    }

    static void enter() {
        synchronized (monitor) { isWarm = true; }
    }

    /** The virtual machine calls an initializer from C. */
    static class Initialized {
        static { enter(); }
    }

    static void standBy() {
        while (true) LockSupport.parkNanos(100_000);
    }

    static void start(String name, Runnable body) {
        Thread thread = new Thread(body, name);
        thread.setDaemon(true);
        thread.start();
    }

    public static void main(String[] args) throws Exception {
        Object[] nodes = new Object[1_000_000];
        for (int at = 0; at < nodes.length; at++) nodes[at] = new int[2];
        liveData = nodes;
        Executors.newFixedThreadPool(1).submit(() -> {}).get();
        synchronized (monitor) {
            start("compiled", Frames::loop);
            start("initializer", Initialized::new);
            start("bystander", Frames::standBy);
            Thread.sleep(500);
            isWarm = true;
            Thread.sleep(100);
            System.out.println("ready " + ProcessHandle.current().pid());
            System.in.read();
            long paused = 0;
            for (int round = 0; round < 4; round++) {
                long began = System.nanoTime();
                if (args.length == 0) System.gc();
                else for (int dump = 0; dump < 100; dump++) Thread.getAllStackTraces();
                paused += System.nanoTime() - began;
                Thread.sleep(50);
            }
            System.out.println("paused " + paused);
            Runtime.getRuntime().halt(0);
        }
    }
}
