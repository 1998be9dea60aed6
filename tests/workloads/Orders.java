/** Waits 20 times for 20 ms, below two methods. With an argument, it first waits for its input. */
public class Orders {
    static void waitForStock(int millis) throws InterruptedException {
        Thread.sleep(millis);
    }

    static void placeOrder(int millis) throws InterruptedException {
        waitForStock(millis);
    }

    public static void main(String[] arguments) throws Exception {
        // Only compiled methods have names.
        placeOrder(1);
        System.out.println("ready " + ProcessHandle.current().pid());
        if (arguments.length > 0) System.in.read();
        for (int order = 0; order < 20; order++) placeOrder(20);
    }
}
