import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.msgpack.core.MessageBufferPacker;
import org.msgpack.core.MessagePack;
import org.msgpack.core.MessageUnpacker;
import org.msgpack.core.buffer.ArrayBufferInput;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.BloomFilter;
import org.rocksdb.Options;

/** The job on Kafka Streams, exactly once. Like the worker, it holds ids as 64-bit hashes. */
public class Streams {
    static final long WINDOW_MS = 30 * 60_000, GRACE_MS = 5 * 60_000;
    static final byte SHOWN = 0, EARLY = 1, CLICKED = 2;
    static final int HELD_BYTES = 9; // the kind and the time; an impression's arm follows

    /** Arguments: store, threads, ids for each task, address, impressions, clicks, name, folder. */
    public static void main(String[] args) {
        var ids = switch (args[0]) {
            case "in-memory" -> Stores.inMemoryKeyValueStore("ids");
            case "lruMap" -> Stores.lruMap("ids", Integer.parseInt(args[2]));
            default -> Stores.persistentKeyValueStore("ids");
        };
        var counts = Stores.inMemoryKeyValueStore("counts");
        var topology = new Topology()
            .addSource("events", args[4], args[5])
            .addProcessor("job", Job::new, "events")
            .addStateStore(Stores.keyValueStoreBuilder(ids, Serdes.Long(), Serdes.ByteArray()), "job")
            .addStateStore(
                Stores.keyValueStoreBuilder(counts, Serdes.String(), Serdes.ByteArray())
                    .withCachingEnabled(),
                "job")
            .addSink("decisions", args[6] + ".decisions", "job");

        var settings = new Properties();
        settings.put("bootstrap.servers", args[3]);
        settings.put("application.id", args[6]);
        settings.put("state.dir", args[7]);
        settings.put("num.stream.threads", args[1]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        settings.put("rocksdb.config.setter", Tuning.class);
        settings.put("commit.interval.ms", 500);
        settings.put("poll.ms", 20);
        settings.put("max.task.idle.ms", 0); // in time order, or early clicks would be evicted
        settings.put("buffered.records.per.partition", 50_000);
        settings.put("consumer.max.poll.records", 5_000);
        settings.put("consumer.max.partition.fetch.bytes", 4 << 20);
        settings.put("consumer.fetch.max.wait.ms", 10);
        settings.put("producer.batch.size", 256 << 10);
        settings.put("receive.buffer.bytes", -1);
        settings.put("send.buffer.bytes", -1);
        new KafkaStreams(topology, settings).start();
    }

    /** Nearly every look-up is of a new id. */
    public static class Tuning implements RocksDBConfigSetter {
        private final BloomFilter filter = new BloomFilter(10);

        public void setConfig(String store, Options options, Map<String, Object> settings) {
            var table = (BlockBasedTableConfig) options.tableFormatConfig();
            options.setTableFormatConfig(table.setFilterPolicy(filter));
            options.setWriteBufferSize(64 << 20);
            options.setMemtablePrefixBloomSizeRatio(0.05);
            options.setMemtableWholeKeyFiltering(true);
        }

        public void close(String store, Options options) {
            filter.close();
        }
    }

    static class Job implements Processor<byte[], byte[], byte[], byte[]> {
        private static final byte[] EXPERIMENT = utf8("experiment"), ARM = utf8("arm");
        private static final byte[] ID = utf8("impression_id");

        private final ArrayBufferInput input = new ArrayBufferInput(new byte[0]);
        private final MessageUnpacker unpacker = MessagePack.newDefaultUnpacker(input);
        // A copy of what the store holds, to save reading it for each event.
        private final Map<String, Map<String, Tally>> experiments = new HashMap<>();
        private final Set<String> changed = new HashSet<>();
        private ProcessorContext<byte[], byte[]> context;
        private KeyValueStore<Long, byte[]> ids;
        private KeyValueStore<String, byte[]> counts;
        private int start, end; // of the string that was read last

        static class Tally {
            String key;
            long impressions, clicks;
        }

        public void init(ProcessorContext<byte[], byte[]> context) {
            this.context = context;
            ids = context.getStateStore("ids");
            counts = context.getStateStore("counts");
            try (var stored = counts.all()) {
                stored.forEachRemaining(entry -> {
                    var names = entry.key.split("\0");
                    var tally = tally(names[0], names[1]);
                    tally.impressions = ByteBuffer.wrap(entry.value).getLong(0);
                    tally.clicks = ByteBuffer.wrap(entry.value).getLong(8);
                });
            }
            context.schedule(Duration.ofMillis(100), PunctuationType.WALL_CLOCK_TIME, this::publish);
        }

        public void process(Record<byte[], byte[]> record) {
            byte[] value = record.value();
            String experiment = null, arm = null;
            long id = 0xcbf29ce484222325L;
            try {
                input.reset(value);
                unpacker.reset(input);
                for (int fields = unpacker.unpackMapHeader(); fields > 0; fields--) {
                    readString();
                    if (is(value, EXPERIMENT)) {
                        experiment = readText(value);
                    } else if (is(value, ARM)) {
                        arm = readText(value);
                    } else if (is(value, ID)) {
                        readString();
                        for (int i = start; i < end; i++) id = (id ^ value[i]) * 0x100000001b3L;
                    } else {
                        unpacker.skipValue();
                    }
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            join(experiment, arm, id + experiment.hashCode(), record.timestamp());
        }

        private void join(String experiment, String arm, long id, long timeMs) {
            byte[] fresh = held(arm == null ? EARLY : SHOWN, timeMs, arm == null ? "" : arm);
            byte[] held = ids.putIfAbsent(id, fresh);
            if (held == null) {
                if (arm != null) add(experiment, arm, 1, 0);
                return;
            }
            long heldMs = ByteBuffer.wrap(held).getLong(1);
            if (arm != null && held[0] == EARLY) {
                boolean joins = inWindow(heldMs - timeMs);
                ids.put(id, joins ? held(CLICKED, timeMs, "") : fresh);
                add(experiment, arm, 1, joins ? 1 : 0);
            } else if (arm == null && held[0] == SHOWN && inWindow(timeMs - heldMs)) {
                ids.put(id, held(CLICKED, heldMs, ""));
                add(experiment, text(held, HELD_BYTES, held.length), 0, 1);
            }
        }

        private void add(String experiment, String arm, int impressions, int clicks) {
            var tally = tally(experiment, arm);
            tally.impressions += impressions;
            tally.clicks += clicks;
            var stored = ByteBuffer.allocate(16).putLong(tally.impressions).putLong(tally.clicks);
            counts.put(tally.key, stored.array());
            changed.add(experiment);
        }

        private Tally tally(String experiment, String arm) {
            var arms = experiments.computeIfAbsent(experiment, name -> new HashMap<>());
            var tally = arms.computeIfAbsent(arm, name -> new Tally());
            if (tally.key == null) tally.key = experiment + "\0" + arm;
            return tally;
        }

        private void publish(long nowMs) {
            for (var experiment : changed) {
                try (var packer = MessagePack.newDefaultBufferPacker()) {
                    packDecision(packer, experiment, experiments.get(experiment));
                    context.forward(new Record<>(utf8(experiment), packer.toByteArray(), nowMs));
                } catch (IOException error) {
                    throw new UncheckedIOException(error);
                }
            }
            changed.clear();
        }

        private static void packDecision(
                MessageBufferPacker packer, String experiment, Map<String, Tally> arms)
                throws IOException {
            long total = arms.values().stream().mapToLong(tally -> tally.impressions).sum();
            double level = 1.5 * Math.log(1 + total), bestIndex = -1;
            String bestArm = "";
            packer.packMapHeader(3).packString("experiment").packString(experiment);
            packer.packString("arms").packArrayHeader(arms.size());
            for (var entry : arms.entrySet()) {
                var tally = entry.getValue();
                double shown = tally.impressions;
                double index = tally.clicks / shown + Math.sqrt(level / shown);
                if (index > bestIndex) {
                    bestIndex = index;
                    bestArm = entry.getKey();
                }
                packer.packMapHeader(4).packString("arm").packString(entry.getKey());
                packer.packString("impressions").packLong(tally.impressions);
                packer.packString("clicks").packLong(tally.clicks);
                packer.packString("index").packDouble(index);
            }
            packer.packString("best_arm").packString(bestArm);
        }

        /** Notes where the next string lies, and copies nothing. */
        private void readString() throws IOException {
            int length = unpacker.unpackRawStringHeader();
            start = (int) unpacker.getTotalReadBytes();
            end = start + length;
            unpacker.readPayloadAsReference(length);
        }

        private String readText(byte[] value) throws IOException {
            readString();
            return text(value, start, end);
        }

        private boolean is(byte[] value, byte[] field) {
            return Arrays.equals(value, start, end, field, 0, field.length);
        }
    }

    static boolean inWindow(long delayMs) {
        return -GRACE_MS <= delayMs && delayMs <= WINDOW_MS;
    }

    static byte[] held(byte kind, long timeMs, String arm) {
        byte[] name = utf8(arm);
        return ByteBuffer.allocate(HELD_BYTES + name.length).put(kind).putLong(timeMs).put(name).array();
    }

    static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    static String text(byte[] bytes, int start, int end) {
        return new String(bytes, start, end - start, StandardCharsets.UTF_8);
    }
}
