import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.*;
import org.apache.kafka.common.TopicPartition;

/** A term from Elixir, read as whatever the caller expects. Numbers and bytes may be null. */
record Value(Object term) {
  Value get(String key) {
    return new Value(((Map<?, ?>) term).get(new Terms.Atom(key)));
  }

  Value at(int index) {
    return new Value(((Terms.Tuple) term).items().get(index));
  }

  List<Value> list() {
    return ((List<?>) term).stream().map(Value::new).toList();
  }

  byte[] bytes() {
    return (byte[]) term;
  }

  String text() {
    return term instanceof Terms.Atom atom ? atom.name() : new String(bytes(), UTF_8);
  }

  Long number() {
    return (Long) term;
  }

  Integer integer() {
    return term == null ? null : Math.toIntExact(number());
  }

  <E extends Enum<E>> E constant(Class<E> type) {
    return Enum.valueOf(type, text().toUpperCase(Locale.ROOT));
  }

  TopicPartition partition() {
    return new TopicPartition(at(0).text(), at(1).integer());
  }

  Map<String, String> strings() {
    var strings = new HashMap<String, String>();
    ((Map<?, ?>) term).forEach((k, v) -> strings.put(new Value(k).text(), new Value(v).text()));
    return strings;
  }

  Map<String, Object> properties() {
    return new HashMap<>(get("properties").strings());
  }
}
