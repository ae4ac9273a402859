import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.Phaser;

/** A server in which two threads deadlock once /life/jam exists. Its answers and its shutdown hook need their locks. */
public class Deadlock {
    static final Object orders = new Object(), stock = new Object();
    static final Phaser bothHoldOne = new Phaser(2);

    static void take(String name, Object first, Object second) {
        new Thread(() -> {
            synchronized (first) {
                bothHoldOne.arriveAndAwaitAdvance();
                synchronized (second) {}
            }
        }, name).start();
    }

    public static void main(String[] args) throws Exception {
        var life = new PrintStream(new FileOutputStream(System.getenv("LIFE")), true);
        var server = HttpServer.create(new InetSocketAddress(8080), 0);
        server.createContext("/", exchange -> {
            synchronized (orders) {
                exchange.sendResponseHeaders(200, -1);
                exchange.close();
            }
        });
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            life.print("term\n");
            synchronized (orders) {}
        }));
        server.start();
        life.print("start\n");
        while (!Files.exists(Path.of("/life/jam"))) {
            Thread.sleep(100);
        }
        take("checkout", orders, stock);
        take("restock", stock, orders);
        life.print("jammed\n");
    }
}
