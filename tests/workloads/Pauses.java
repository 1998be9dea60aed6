import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.List;

/** After a line of input, `Pauses 1` collects a large heap thrice. `Pauses 0` only sleeps. */
public class Pauses {
    static final List<int[]> heap = new ArrayList<>();

    static long collectionMillis() {
        var collectors = ManagementFactory.getGarbageCollectorMXBeans();
        return collectors.stream().mapToLong(collector -> collector.getCollectionTime()).sum();
    }

    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < 3_000_000; i++) heap.add(new int[1]);
        System.gc();
        long before = collectionMillis();
        System.out.println("ready " + ProcessHandle.current().pid());
        System.in.read();
        for (int round = 0; round < 3; round++) {
            Thread.sleep(100);
            if (arguments[0].equals("1")) System.gc();
        }
        System.out.println("cost " + (collectionMillis() - before) * 1_000_000);
    }
}
