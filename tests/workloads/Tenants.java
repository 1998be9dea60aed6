import java.nio.charset.StandardCharsets;
import java.nio.file.*;

/**
 * Loads a class under 20 names in turn. Each sleeps once, and is unloaded before the next, which
 * then takes over its memory.
 */
public class Tenants extends ClassLoader {
    static void host(String template, String name) throws Exception {
        byte[] code = template.replace("Tenant00", name).getBytes(StandardCharsets.ISO_8859_1);
        Class<?> tenant = new Tenants().defineClass(name, code, 0, code.length);
        var constructor = tenant.getDeclaredConstructor();
        constructor.setAccessible(true);
        ((java.util.concurrent.Callable<?>) constructor.newInstance()).call();
    }

    public static void main(String[] arguments) throws Exception {
        String template = Files.readString(Path.of("Tenant00.class"), StandardCharsets.ISO_8859_1);
        for (int number = 10; number < 30; number++) {
            host(template, "Tenant" + number);
            System.gc();
        }
    }
}

class Tenant00 implements java.util.concurrent.Callable<Object> {
    @Override
    public Object call() throws InterruptedException {
        Thread.sleep(80);
        return null;
    }
}
