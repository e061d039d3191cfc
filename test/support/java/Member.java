import java.time.Duration;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;

/** A group member that reports its assignments and records. */
final class Member implements Bridge.Client, ConsumerRebalanceListener {
  private final Object handle;
  private final Thread thread;
  private final Set<TopicPartition> owned = ConcurrentHashMap.newKeySet();
  private volatile boolean closing;

  Member(Value request) {
    handle = request.get("handle").term();
    var properties = request.properties();
    // A classic member learns of a rebalance from a heartbeat. KIP-848 refuses the setting.
    if (!"consumer".equalsIgnoreCase((String) properties.get("group.protocol"))) {
      properties.putIfAbsent("heartbeat.interval.ms", "200");
    }
    var consumer = Reading.consumer(properties);
    var topics = request.get("topics").list().stream().map(Value::text).toList();
    thread = new Thread(() -> consume(consumer, topics));
    thread.start();
  }

  @Override
  public Object call(String operation, Value request) throws InterruptedException {
    if (operation.equals("assignment")) return List.copyOf(owned);
    if (!operation.equals("close")) throw new IllegalArgumentException("a member cannot " + operation);
    closing = true;
    thread.join();
    return Terms.OK;
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    owned.addAll(partitions);
    report("assigned", sorted(partitions));
  }

  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    owned.removeAll(partitions);
    report("unassigned", sorted(partitions));
  }

  static List<TopicPartition> sorted(Collection<TopicPartition> partitions) {
    var order = Comparator.comparing(TopicPartition::topic).thenComparing(TopicPartition::partition);
    return partitions.stream().sorted(order).toList();
  }

  @SuppressWarnings({"deprecation", "removal"})
  private void consume(KafkaConsumer<byte[], byte[]> consumer, List<String> topics) {
    try (consumer) {
      consumer.subscribe(topics, this);
      while (!closing) {
        var records = consumer.poll(Duration.ofMillis(100));
        if (!records.isEmpty()) report("records", Reading.terms(records));
      }
    } catch (RuntimeException failure) {
      report("error", failure.toString());
    }
  }

  private void report(String event, Object detail) {
    Bridge.send("event", handle, Terms.tuple(new Terms.Atom(event), detail));
  }
}
