import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.flink.configuration.ConfigurationUtils;
import org.apache.flink.table.api.TableEnvironment;

/** Runs the statements of a folder's job.sql, with its job.properties, on a Flink cluster within this process. */
public final class FlinkJob {
    private FlinkJob() {}

    public static void main(String[] arguments) throws Exception {
        // The cluster's threads would outlive a failure of this one.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        Path folder = Path.of(arguments[0]);
        Properties settings = new Properties();
        try (Reader reader = Files.newBufferedReader(folder.resolve("job.properties"))) {
            settings.load(reader);
        }

        TableEnvironment flink = TableEnvironment.create(ConfigurationUtils.createConfiguration(settings));
        for (String statement : Files.readString(folder.resolve("job.sql")).split(";")) {
            flink.executeSql(statement).await();
        }

        // The benchmark reads what the process has used from /proc, and then ends it.
        Files.createFile(folder.resolve("finished"));
        Thread.currentThread().join();
    }
}
