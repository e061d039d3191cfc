import java.time.Duration;
import java.time.Instant;
import java.util.*;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.PartitionInfo;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads a topic as it stands. */
final class Reading {
  private static final Duration PATIENCE = Duration.ofMinutes(1);

  static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> properties) {
    return new KafkaConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  static Object toEnd(Value request) throws Exception {
    String topic = request.get("topic").text();
    Integer only = request.get("partition").integer();
    var properties = request.properties();
    // Closing waits for the last fetch.
    properties.putIfAbsent("fetch.max.wait.ms", "10");

    try (var consumer = consumer(properties)) {
      var partitions =
          partitionsOf(consumer, topic).stream()
              .filter(info -> only == null || only == info.partition())
              .map(info -> new TopicPartition(topic, info.partition()))
              .toList();
      if (partitions.isEmpty()) throw new NoSuchElementException("no such partition of " + topic);
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      var ends = consumer.endOffsets(partitions);

      var records = new ArrayList<ConsumerRecord<byte[], byte[]>>();
      var deadline = Instant.now().plus(PATIENCE);
      while (partitions.stream().anyMatch(at -> consumer.position(at) < ends.get(at))) {
        if (Instant.now().isAfter(deadline)) throw new TimeoutException("never reached " + ends);
        consumer.poll(Duration.ofMillis(50)).forEach(records::add);
      }
      records.sort(Comparator.comparingInt(ConsumerRecord::partition));
      return terms(records);
    }
  }

  /** A broker that has just started, or that lags, may not know a topic that exists. */
  private static List<PartitionInfo> partitionsOf(Consumer<?, ?> consumer, String topic)
      throws InterruptedException {
    var deadline = Instant.now().plusSeconds(10);
    while (true) {
      var partitions = consumer.partitionsFor(topic);
      if (!partitions.isEmpty() || Instant.now().isAfter(deadline)) return partitions;
      Thread.sleep(50);
    }
  }

  static List<Object> terms(Iterable<ConsumerRecord<byte[], byte[]>> records) {
    var terms = new ArrayList<Object>();
    for (var record : records) {
      var headers = new ArrayList<Object>();
      record.headers().forEach(header -> headers.add(Terms.tuple(header.key(), header.value())));
      terms.add(
          Terms.fields(
              "topic", record.topic(),
              "partition", record.partition(),
              "offset", record.offset(),
              "timestamp", record.timestamp(),
              "key", record.key(),
              "value", record.value(),
              "headers", headers));
    }
    return terms;
  }
}
