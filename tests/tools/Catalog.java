import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;

/** Serves Apache Iceberg's own REST catalog on loopback. The arguments are a folder for its data and a port. */
public final class Catalog {
    private Catalog() {}

    public static void main(String[] arguments) throws Exception {
        Path dir = Path.of(arguments[0]).toAbsolutePath().normalize();
        int port = Integer.parseInt(arguments[1]);

        // Hadoop's default for local files would put a checksum file beside each one that it writes.
        Configuration hadoop = new Configuration();
        hadoop.setClass("fs.file.impl", RawLocalFileSystem.class, FileSystem.class);

        JdbcCatalog catalog = new JdbcCatalog();
        catalog.setConf(hadoop);
        catalog.initialize("millrace", Map.of(
                "uri", "jdbc:sqlite:" + dir.resolve("catalog.db"),
                "warehouse", "file://" + dir.resolve("warehouse"),
                // With one connection, concurrent commits never find the database locked.
                "clients", "1",
                // The first version has no views, and Spark asks for those.
                "jdbc.schema-version", "V1"));

        ServletContextHandler routes = new ServletContextHandler();
        routes.addServlet(new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");
        Server server = new Server(new InetSocketAddress("127.0.0.1", port));
        server.setHandler(routes);
        server.start();
        server.join();
    }
}
