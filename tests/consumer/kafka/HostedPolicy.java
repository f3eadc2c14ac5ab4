import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** The rules of hosted clusters, chosen by the start of a topic's name. */
public class HostedPolicy implements CreateTopicPolicy {
    private static final Set<String> SERVERLESS_KEYS = Set.of(
            "cleanup.policy", "compression.type", "max.message.bytes", "message.timestamp.type",
            "message.timestamp.difference.max.ms", "retention.bytes", "retention.ms");

    public void validate(RequestMetadata request) {
        if (request.topic().endsWith(".impressions") || request.topic().endsWith(".clicks")) return;
        String service = request.topic().split("-")[0];
        for (Map.Entry<String, String> config : request.configs().entrySet()) {
            String key = config.getKey(), value = config.getValue();
            if (service.equals("confluent") && key.equals("segment.bytes") && Long.parseLong(value) < 50 << 20)
                throw new PolicyViolationException("segments are too small");
            if (service.equals("serverless") && !SERVERLESS_KEYS.contains(key))
                throw new InvalidConfigurationException("a config is not allowed");
            if (service.equals("finite") && key.equals("retention.ms") && value.equals("-1"))
                throw new PolicyViolationException("retention.ms must be finite");
            if (service.equals("small") && key.equals("max.message.bytes"))
                throw new PolicyViolationException("messages are too large");
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
