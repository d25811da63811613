import java.util.Collection;
import java.util.concurrent.Callable;
import java.util.function.Function;
import java.util.stream.Collectors;

/** The programs here only print their results, one per line. The Python tests that run them make the assertions. */
class Facts {
  static void say(String name, Object... values) {
    StringBuilder line = new StringBuilder(name).append(":");
    for (Object value : values) {
      line.append(" ").append(value);
    }
    System.out.println(line);
  }

  static <T> String each(Collection<T> items, Function<T, Object> part) {
    return items.stream().map(part).map(String::valueOf).sorted().collect(Collectors.joining(","));
  }

  interface Action {
    void run() throws Exception;
  }

  static void sayThrown(String name, Action action) {
    try {
      action.run();
      say(name, "nothing");
    } catch (Exception thrown) {
      say(name, thrown.getClass().getSimpleName(), String.valueOf(thrown.getMessage()).lines().findFirst().orElse(""));
    }
  }

  static void until(Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      Thread.sleep(20);
    }
  }
}
