import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.iceberg.PartitionSpec;
import org.apache.iceberg.Schema;
import org.apache.iceberg.SchemaParser;
import org.apache.iceberg.hadoop.HadoopTables;
import org.apache.kafka.connect.cli.ConnectStandalone;

/** Creates the table of a folder's schema.json, and runs its sink.properties on a worker with its worker.properties. */
public final class ConnectJob {
    private static final Map<String, String> TABLE_PROPERTIES = Map.of(
            "write.parquet.compression-codec", "zstd",
            "write.parquet.compression-level", "1",
            // Cheaper than a transform that renames the field in each record.
            "schema.name-mapping.default", "[{\"field-id\": 1, \"names\": [\"__time\", \"time\"]}]");

    private ConnectJob() {}

    public static void main(String[] arguments) throws Exception {
        Path folder = Path.of(arguments[0]);
        Schema schema = SchemaParser.fromJson(Files.readString(folder.resolve("schema.json")));
        PartitionSpec byDay = PartitionSpec.builderFor(schema).day("__time").build();
        new HadoopTables().create(schema, byDay, TABLE_PROPERTIES, "file://" + folder.resolve("table"));

        ConnectStandalone.main(new String[] {folder + "/worker.properties", folder + "/sink.properties"});
    }
}
