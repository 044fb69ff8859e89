import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.BufferedWriter;
import java.io.FileReader;
import java.io.FileWriter;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Runs Debezium's embedded engine, for comparisons and benchmarks: {@code DebeziumDriver FILE.properties}.
 *
 * <p>The file holds the settings of the engine and the connector, and these:
 *
 * <ul>
 *   <li>{@code driver.events}: exit once this many records are written, tombstones included.
 *   <li>{@code driver.file}: write each value there, one a line.
 *   <li>{@code driver.whole=true}: with a file, write {@code {"key", "value", "headers"}} instead.
 *   <li>{@code driver.kafka.*}: with no file, the settings of a producer that gets the records.
 * </ul>
 *
 * <p>It ends by printing {@code events=N seconds=S}, timed from the first batch, so without start-up.
 */
public final class DebeziumDriver {
    private interface Sink {
        void write(ChangeEvent<String, String> event) throws IOException;

        void flush() throws IOException;
    }

    public static void main(String[] arguments) throws IOException {
        Properties settings = new Properties();
        settings.load(new FileReader(arguments[0], StandardCharsets.UTF_8));
        settings.putIfAbsent("name", "driver");
        settings.putIfAbsent("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.putIfAbsent("plugin.name", "pgoutput");
        settings.putIfAbsent("offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
        long wanted = Long.parseLong(settings.getProperty("driver.events"));
        Sink sink = settings.containsKey("driver.file") ? file(settings) : kafka(settings);

        AtomicLong written = new AtomicLong();
        AtomicLong started = new AtomicLong();
        DebeziumEngine.create(Json.class, Json.class, Json.class)
                .using(settings)
                .using((success, message, cause) -> fail(new IllegalStateException(message, cause)))
                .notifying((events, committer) -> {
                    started.compareAndSet(0, System.nanoTime());
                    boolean isLast = written.addAndGet(events.size()) >= wanted;
                    write(sink, events, isLast);
                    if (isLast) {
                        System.out.println("events=" + written + " seconds=" + (System.nanoTime() - started.get()) / 1e9);
                        Runtime.getRuntime().halt(0);
                    }
                    if (!events.isEmpty()) {
                        committer.markProcessed(events.get(events.size() - 1));
                    }
                    committer.markBatchFinished();
                })
                .build()
                .run();
    }

    private static void write(Sink sink, List<ChangeEvent<String, String>> events, boolean isLast) {
        try {
            for (ChangeEvent<String, String> event : events) {
                sink.write(event);
            }
            if (isLast) {
                sink.flush();
            }
        } catch (IOException cause) {
            fail(cause);
        }
    }

    private static Sink file(Properties settings) throws IOException {
        boolean whole = Boolean.parseBoolean(settings.getProperty("driver.whole"));
        BufferedWriter out =
                new BufferedWriter(new FileWriter(settings.getProperty("driver.file"), StandardCharsets.UTF_8), 1 << 20);
        return new Sink() {
            public void write(ChangeEvent<String, String> event) throws IOException {
                out.write(whole ? describe(event) : String.valueOf(event.value()));
                out.write('\n');
            }

            public void flush() throws IOException {
                out.flush();
            }
        };
    }

    private static String describe(ChangeEvent<String, String> event) {
        String headers = event.headers().stream()
                .map(header -> "\"" + header.getKey() + "\":" + header.getValue())
                .collect(Collectors.joining(","));
        return "{\"key\":" + event.key() + ",\"value\":" + event.value() + ",\"headers\":{" + headers + "}}";
    }

    private static Sink kafka(Properties settings) {
        String prefix = "driver.kafka.";
        Properties own = new Properties();
        for (String name : settings.stringPropertyNames()) {
            if (name.startsWith(prefix)) {
                own.put(name.substring(prefix.length()), settings.getProperty(name));
            }
        }
        KafkaProducer<String, String> producer = new KafkaProducer<>(own, new StringSerializer(), new StringSerializer());
        return new Sink() {
            public void write(ChangeEvent<String, String> event) {
                producer.send(new ProducerRecord<>(event.destination(), event.key(), event.value()), (sent, cause) -> {
                    if (cause != null) {
                        fail(cause);
                    }
                });
            }

            public void flush() {
                producer.flush();
            }
        };
    }

    private static void fail(Exception cause) {
        cause.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
