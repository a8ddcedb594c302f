package minimr;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.hadoop.fs.FileAlreadyExistsException;
import org.apache.hadoop.fs.ParentNotDirectoryException;
import org.apache.hadoop.fs.PathIsNotEmptyDirectoryException;
import org.apache.hadoop.security.AccessControlException;

/** Calls the parent Python process. minimr/java/bridge.py describes the protocol. */
final class Bridge {
  private static final Queue<Bridge> IDLE_CONNECTIONS = new ConcurrentLinkedQueue<>();

  private final DataInputStream input;
  private final DataOutputStream output;

  /** The fields of a reply, which the caller consumes in order. */
  record Reply(Queue<byte[]> fields) {
    boolean hasNext() {
      return !fields.isEmpty();
    }

    byte[] nextBytes() {
      return fields.remove();
    }

    String nextString() {
      return new String(nextBytes(), UTF_8);
    }

    long nextLong() {
      return Long.parseLong(nextString());
    }

    int nextInt() {
      return Integer.parseInt(nextString());
    }

    boolean nextBoolean() {
      return Boolean.parseBoolean(nextString());
    }
  }

  private Bridge() throws IOException {
    String[] portAndToken = System.getenv("MINIMR_BRIDGE").split(":");
    Socket socket = new Socket(Proxy.NO_PROXY);
    socket.connect(new InetSocketAddress(
        InetAddress.getByName("127.0.0.1"), Integer.parseInt(portAndToken[0])));
    socket.setTcpNoDelay(true);
    input = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
    output = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
    output.write(portAndToken[1].getBytes(UTF_8));
  }

  /** Calls a method. An argument that is not a `ByteBuffer` is sent as its string value. */
  static Reply call(String method, Object... arguments) throws IOException {
    Bridge connection = IDLE_CONNECTIONS.poll();
    if (connection == null) {
      connection = new Bridge();
    }
    Reply reply = connection.exchange(method, arguments);
    IDLE_CONNECTIONS.add(connection);
    String errorType = reply.nextString();
    if (errorType.isEmpty()) {
      return reply;
    }
    String message = reply.nextString();
    throw switch (errorType) {
      case "not_found" -> new FileNotFoundException(message);
      case "exists" -> new FileAlreadyExistsException(message);
      case "not_directory" -> new ParentNotDirectoryException(message);
      case "not_empty" -> new PathIsNotEmptyDirectoryException(message);
      case "denied" -> new AccessControlException(message);
      default -> new IOException(message);
    };
  }

  private Reply exchange(String method, Object[] arguments) throws IOException {
    output.writeInt(arguments.length + 1);
    writeField(method);
    for (Object argument : arguments) {
      writeField(argument);
    }
    output.flush();
    Queue<byte[]> fields = new ArrayDeque<>();
    for (int remaining = input.readInt(); remaining > 0; remaining--) {
      byte[] field = new byte[input.readInt()];
      input.readFully(field);
      fields.add(field);
    }
    return new Reply(fields);
  }

  private void writeField(Object value) throws IOException {
    ByteBuffer field = value instanceof ByteBuffer bytes
        ? bytes
        : ByteBuffer.wrap(String.valueOf(value).getBytes(UTF_8));
    output.writeInt(field.remaining());
    output.write(field.array(), field.position(), field.remaining());
  }
}
