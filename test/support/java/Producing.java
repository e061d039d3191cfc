import static java.nio.charset.StandardCharsets.US_ASCII;

import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A producer that writes given or generated records. */
final class Producing implements Bridge.Client {
  /** Generated values are cut from this much filler, which is more than any codec's window of a batch. */
  private static final int FILLER_BYTES = 1 << 20;

  private final KafkaProducer<byte[], byte[]> producer;

  Producing(Value request) {
    var properties = request.properties();
    producer = new KafkaProducer<>(properties, new ByteArraySerializer(), new ByteArraySerializer());
    if (properties.containsKey("transactional.id")) producer.initTransactions();
  }

  @Override
  public Object call(String operation, Value request) throws Exception {
    switch (operation) {
      case "send" -> {
        return send(request.get("topic").text(), request.get("records").list());
      }
      case "seed" -> seed(request);
      case "begin" -> producer.beginTransaction();
      case "commit" -> producer.commitTransaction();
      case "abort" -> producer.abortTransaction();
      case "close" -> producer.close(Duration.ofSeconds(5));
      default -> throw new IllegalArgumentException("a producer cannot " + operation);
    }
    return Terms.OK;
  }

  private Object send(String topic, List<Value> records) throws Exception {
    var pending = new ArrayList<Future<RecordMetadata>>();
    for (Value record : records) {
      pending.add(
          producer.send(
              new ProducerRecord<>(
                  topic,
                  record.get("partition").integer(),
                  record.get("timestamp").number(),
                  record.get("key").bytes(),
                  record.get("value").bytes(),
                  headers(record))));
    }
    producer.flush();
    var results = new ArrayList<Object>();
    for (var future : pending) {
      var at = future.get();
      results.add(
          Terms.fields(
              "partition", at.partition(), "offset", at.offset(), "timestamp", at.timestamp()));
    }
    return results;
  }

  private void seed(Value request) throws Exception {
    String topic = request.get("topic").text();
    int partitions = producer.partitionsFor(topic).size();
    Integer only = request.get("partition").integer();
    int keySize = request.get("key_size").integer();
    int valueSize = request.get("value_size").integer();
    boolean json = request.get("payload").text().equals("json");
    var headers = headers(request);
    var random = new SplittableRandom(0);
    byte[] filler = valueSize == 0 ? null : filler(json, FILLER_BYTES + valueSize, random);
    var failure = new AtomicReference<Exception>();
    Callback remember = (at, error) -> failure.compareAndSet(null, error);

    long first = request.get("first").number(), end = first + request.get("count").number();
    for (long n = first; n < end && failure.get() == null; n++) {
      byte[] digits = Long.toString(n).getBytes(US_ASCII), value = digits;
      if (valueSize > digits.length) {
        int from = random.nextInt(FILLER_BYTES);
        value = Arrays.copyOfRange(filler, from, from + valueSize);
        System.arraycopy(digits, 0, value, 0, digits.length);
        value[digits.length] = ' ';
      }
      int partition = only != null ? only : (int) (n % partitions);
      byte[] key = keySize == 0 ? null : zeroPadded(digits, keySize);
      var own = new ArrayList<Header>(headers);
      own.replaceAll(header -> header.value() != null ? header : new RecordHeader(header.key(), key));
      producer.send(new ProducerRecord<>(topic, partition, key, value, own), remember);
    }
    producer.flush();
    if (failure.get() != null) throw failure.get();
  }

  private static byte[] zeroPadded(byte[] digits, int size) {
    byte[] padded = new byte[Math.max(size, digits.length)];
    Arrays.fill(padded, (byte) '0');
    System.arraycopy(digits, 0, padded, padded.length - digits.length, digits.length);
    return padded;
  }

  private static byte[] filler(boolean json, int size, SplittableRandom random) {
    String[] states = {"created", "paid", "packed", "shipped", "returned"};
    var text = new StringBuilder(size);
    while (text.length() < size) {
      if (json) {
        text.append("{\"order_id\":").append(random.nextInt(100_000_000));
        text.append(",\"customer\":\"").append(Long.toHexString(random.nextLong()));
        text.append("\",\"status\":\"").append(states[random.nextInt(states.length)]);
        text.append("\",\"currency\":\"EUR\",\"cents\":").append(random.nextInt(50_000));
        text.append("},");
      } else {
        text.append((char) ('a' + random.nextInt(26)));
      }
    }
    return text.toString().getBytes(US_ASCII);
  }

  private static List<Header> headers(Value holder) {
    return holder.get("headers").list().stream()
        .<Header>map(header -> new RecordHeader(header.at(0).text(), header.at(1).bytes()))
        .toList();
  }
}
