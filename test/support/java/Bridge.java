import java.io.*;
import java.util.Map;
import java.util.concurrent.*;

/** Serves calls from Elixir on standard input and output, each on a thread of its own. */
public final class Bridge {
  /** A client that outlives the call that opened it. */
  interface Client {
    Object call(String operation, Value request) throws Exception;
  }

  private static final Map<Object, Client> CLIENTS = new ConcurrentHashMap<>();
  private static final DataOutputStream OUT =
      new DataOutputStream(new BufferedOutputStream(new FileOutputStream(FileDescriptor.out)));

  public static void main(String[] arguments) throws IOException {
    System.setOut(System.err);
    var in = new DataInputStream(System.in);
    var threads = Executors.newCachedThreadPool();
    try {
      while (true) {
        var request = new Value(Terms.decode(in.readNBytes(in.readInt())));
        threads.execute(() -> send("reply", request.get("id").term(), outcome(request)));
      }
    } catch (IllegalArgumentException unreadable) {
      unreadable.printStackTrace();
    } finally {
      Runtime.getRuntime().halt(0);
    }
  }

  static synchronized void send(String kind, Object id, Object payload) {
    try {
      var bytes = new ByteArrayOutputStream();
      Terms.encode(new DataOutputStream(bytes), Terms.tuple(new Terms.Atom(kind), id, payload));
      OUT.writeInt(bytes.size());
      bytes.writeTo(OUT);
      OUT.flush();
    } catch (IOException vmIsGone) {
      Runtime.getRuntime().halt(0);
    }
  }

  private static Object outcome(Value request) {
    try {
      return Terms.tuple(Terms.OK, run(request.get("operation").text(), request));
    } catch (Throwable failure) {
      var text = new StringBuilder(failure.toString());
      while ((failure = failure.getCause()) != null) text.append("\ncaused by ").append(failure);
      return Terms.tuple(new Terms.Atom("error"), text.toString());
    }
  }

  private static Object run(String operation, Value request) throws Exception {
    Object handle = request.get("handle").term();
    switch (operation) {
      case "producer" -> CLIENTS.put(handle, new Producing(request));
      case "member" -> CLIENTS.put(handle, new Member(request));
      case "close" -> {
        Client client = CLIENTS.remove(handle);
        if (client != null) client.call(operation, request);
      }
      case "read" -> {
        return Reading.toEnd(request);
      }
      default -> {
        if (handle == null) return Administering.run(operation, request);
        return CLIENTS.get(handle).call(operation, request);
      }
    }
    return Terms.OK;
  }
}
