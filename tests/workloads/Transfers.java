import java.lang.management.ManagementFactory;
import java.lang.management.ThreadInfo;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.ReentrantLock;

/** Deadlocks over a monitor and a ReentrantLock, and prints who waits for whom by the JVM's own account. */
public final class Transfers {
    private static final class Ledger {}

    private Transfers() {}

    private static void meet(CountDownLatch both) {
        both.countDown();
        while (both.getCount() > 0) {
            Thread.onSpinWait();
        }
    }

    private static void start(String name, Runnable body) {
        Thread thread = new Thread(body, name);
        thread.setDaemon(true);
        thread.start();
    }

    public static void main(String[] arguments) throws Exception {
        Ledger ledger = new Ledger();
        ReentrantLock accounts = new ReentrantLock();
        CountDownLatch both = new CountDownLatch(2);
        start("auditor", () -> {
            synchronized (ledger) {
                meet(both);
                accounts.lock();
            }
        });
        start("teller", () -> {
            accounts.lock();
            meet(both);
            synchronized (ledger) {
                accounts.unlock();
            }
        });
        long[] stuck;
        while ((stuck = ManagementFactory.getThreadMXBean().findDeadlockedThreads()) == null) {
            Thread.sleep(20);
        }
        System.out.println("ready " + ProcessHandle.current().pid());
        for (ThreadInfo thread : ManagementFactory.getThreadMXBean().getThreadInfo(stuck)) {
            System.out.println(thread.getThreadName() + " " + thread.getLockInfo().getClassName());
        }
        System.in.read();
    }
}
