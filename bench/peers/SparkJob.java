import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.spark.api.java.function.VoidFunction2;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.streaming.DataStreamWriter;
import org.apache.spark.sql.streaming.Trigger;

/** Writes the result of a folder's job.sql, a query of the view `records`, to Parquet by its column `day`. */
public final class SparkJob {
    private SparkJob() {}

    public static void main(String[] arguments) throws Exception {
        Path folder = Path.of(arguments[0]);
        Properties settings = new Properties();
        try (Reader reader = Files.newBufferedReader(folder.resolve("job.properties"))) {
            settings.load(reader);
        }
        String query = Files.readString(folder.resolve("job.sql"));
        String table = folder.resolve("table").toString();

        SparkSession.Builder session = SparkSession.builder();
        under("spark.", settings).forEach((name, value) -> session.config("spark." + name, value));
        Dataset<Row> records =
                session.getOrCreate().readStream().format("kafka").options(under("source.", settings)).load();
        DataStreamWriter<Row> writer = Boolean.parseBoolean(settings.getProperty("aggregates"))
                ? records.writeStream().foreachBatch(eachBatch(query, table))
                : select(query, records).writeStream().format("parquet").partitionBy("day").option("path", table);
        writer.option("checkpointLocation", folder.resolve("checkpoints").toString())
                .trigger(Trigger.AvailableNow())
                .start()
                .awaitTermination();

        // The benchmark reads what the process has used from /proc, and then ends it.
        Files.createFile(folder.resolve("finished"));
        Thread.currentThread().join();
    }

    /**
     * A streaming aggregate would hold its last windows back for a watermark that never comes. So each batch is
     * aggregated by itself, which also needs no state store. A repeated batch replaces its own folder.
     */
    private static VoidFunction2<Dataset<Row>, Long> eachBatch(String query, String table) {
        return (batch, id) ->
                select(query, batch).write().mode("overwrite").partitionBy("day").parquet(table + "/" + id);
    }

    private static Dataset<Row> select(String query, Dataset<Row> records) {
        records.createOrReplaceTempView("records");
        return records.sparkSession().sql(query);
    }

    private static Map<String, String> under(String prefix, Properties settings) {
        Map<String, String> found = new HashMap<>();
        for (String name : settings.stringPropertyNames()) {
            if (name.startsWith(prefix)) {
                found.put(name.substring(prefix.length()), settings.getProperty(name));
            }
        }
        return found;
    }
}
