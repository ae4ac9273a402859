import com.sun.net.httpserver.HttpServer;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;

/** java Server.java SECONDS: a server whose shutdown hook closes the port and takes SECONDS. */
public class Server {
    static void sleep(String seconds) {
        try {
            Thread.sleep((long) (Double.parseDouble(seconds) * 1000));
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    public static void main(String[] args) throws Exception {
        var life = new PrintStream(new FileOutputStream(System.getenv("LIFE")), true);
        var server = HttpServer.create(new InetSocketAddress(8080), 0);
        server.setExecutor(Executors.newCachedThreadPool());
        server.createContext("/", exchange -> {
            exchange.getRequestBody().readAllBytes();
            var query = exchange.getRequestURI().getQuery();
            sleep(query == null ? "0" : query.replace("sleep=", ""));
            exchange.sendResponseHeaders(200, -1);
            exchange.close();
        });
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            life.print("term\n");
            server.stop(0);
            sleep(args[0]);
            life.print("drained\n");
        }));
        server.start();
        life.print("start\n");
    }
}
