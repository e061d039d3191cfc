import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.kafka.common.TopicPartition;

/** The part of Erlang's external term format that the bridge speaks. Null is the atom nil. */
final class Terms {
  record Atom(String name) {}

  record Tuple(List<Object> items) {}

  static final Atom OK = new Atom("ok");

  private static final int VERSION = 131, SMALL_INTEGER = 97, INTEGER = 98, SMALL_TUPLE = 104;
  private static final int EMPTY_LIST = 106, BYTE_LIST = 107, LIST = 108, BINARY = 109;
  private static final int SMALL_BIG = 110, MAP = 116, SMALL_ATOM = 119;

  static Tuple tuple(Object... items) {
    return new Tuple(Arrays.asList(items));
  }

  static Atom atom(Enum<?> constant) {
    return new Atom(constant.name().toLowerCase(Locale.ROOT));
  }

  /** A map with atom keys, from names and values in turn. */
  static Map<Atom, Object> fields(Object... pairs) {
    var map = new HashMap<Atom, Object>();
    for (int i = 0; i < pairs.length; i += 2) map.put(new Atom((String) pairs[i]), pairs[i + 1]);
    return map;
  }

  static Object decode(byte[] bytes) {
    return read(ByteBuffer.wrap(bytes, 1, bytes.length - 1));
  }

  static void encode(DataOutputStream out, Object term) throws IOException {
    out.write(VERSION);
    write(out, term);
  }

  private static Object read(ByteBuffer in) {
    int tag = in.get();
    switch (tag) {
      case SMALL_INTEGER:
        return (long) (in.get() & 0xff);
      case INTEGER:
        return (long) in.getInt();
      case SMALL_BIG:
        int digits = in.get(), sign = in.get();
        long magnitude = 0;
        for (int i = 0; i < digits; i++) magnitude |= (in.get() & 0xffL) << (8 * i);
        return sign == 0 ? magnitude : -magnitude;
      case SMALL_ATOM:
        String name = new String(take(in, in.get() & 0xff), UTF_8);
        return name.equals("nil") ? null : new Atom(name);
      case BINARY:
        return take(in, in.getInt());
      case SMALL_TUPLE:
        return new Tuple(readMany(in, in.get()));
      case EMPTY_LIST:
        return List.of();
      case BYTE_LIST:
        var numbers = new ArrayList<Long>();
        for (byte number : take(in, in.getShort() & 0xffff)) numbers.add(number & 0xffL);
        return numbers;
      case LIST:
        var items = readMany(in, in.getInt());
        read(in);
        return items;
      case MAP:
        var map = new HashMap<Object, Object>();
        for (int i = in.getInt(); i > 0; i--) map.put(read(in), read(in));
        return map;
      default:
        throw new IllegalArgumentException("unsupported term with tag " + tag);
    }
  }

  private static List<Object> readMany(ByteBuffer in, int count) {
    var items = new ArrayList<Object>(count);
    for (int i = 0; i < count; i++) items.add(read(in));
    return items;
  }

  private static byte[] take(ByteBuffer in, int size) {
    byte[] bytes = new byte[size];
    in.get(bytes);
    return bytes;
  }

  private static void write(DataOutputStream out, Object term) throws IOException {
    if (term == null) {
      write(out, new Atom("nil"));
    } else if (term instanceof String text) {
      write(out, text.getBytes(UTF_8));
    } else if (term instanceof TopicPartition partition) {
      write(out, tuple(partition.topic(), partition.partition()));
    } else if (term instanceof Atom atom) {
      out.write(SMALL_ATOM);
      out.write(atom.name().length());
      out.writeBytes(atom.name());
    } else if (term instanceof Number number) {
      out.write(new byte[] {SMALL_BIG, Long.BYTES, (byte) (number.longValue() < 0 ? 1 : 0)});
      out.writeLong(Long.reverseBytes(Math.abs(number.longValue())));
    } else if (term instanceof byte[] bytes) {
      out.write(BINARY);
      out.writeInt(bytes.length);
      out.write(bytes);
    } else if (term instanceof Tuple tuple) {
      out.write(SMALL_TUPLE);
      out.write(tuple.items().size());
      for (Object item : tuple.items()) write(out, item);
    } else if (term instanceof Map<?, ?> map) {
      out.write(MAP);
      out.writeInt(map.size());
      for (var entry : map.entrySet()) {
        write(out, entry.getKey());
        write(out, entry.getValue());
      }
    } else {
      var items = (Collection<?>) term;
      if (!items.isEmpty()) {
        out.write(LIST);
        out.writeInt(items.size());
        for (Object item : items) write(out, item);
      }
      out.write(EMPTY_LIST);
    }
  }
}
