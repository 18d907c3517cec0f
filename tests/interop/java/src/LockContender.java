import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryOneTime;

/** A contender for test_mixed_locks.py. Its lines of input take and release the lock in turn. */
final class LockContender {
  public static void main(String[] arguments) throws Exception {
    String path = System.getenv("LOCK_PATH");
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    try (var client = CuratorFrameworkFactory.newClient(InteropCase.SERVERS, new RetryOneTime(1))) {
      client.start();
      var sides = new InterProcessReadWriteLock(client, path);
      InterProcessMutex lock = switch (arguments[0]) {
        case "read" -> sides.readLock();
        case "write" -> sides.writeLock();
        default -> new InterProcessMutex(client, path);
      };
      while (input.readLine() != null) {
        lock.acquire();
        System.out.println("holding");
        input.readLine();
        lock.release();
      }
    }
  }
}
