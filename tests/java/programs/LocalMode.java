import java.io.PrintStream;
import org.apache.hadoop.util.RunJar;

/** Runs each argument, a RunJar command line, in this JVM. Its stdout goes to `CLASS.stdout`. */
public class LocalMode {
  public static void main(String[] commandLines) throws Throwable {
    ClassLoader loader = Thread.currentThread().getContextClassLoader();
    for (String commandLine : commandLines) {
      String[] arguments = commandLine.split(" ");
      try (PrintStream stdout = new PrintStream(arguments[1] + ".stdout", "UTF-8")) {
        System.setOut(stdout);
        new RunJar().run(arguments);
      }
      Thread.currentThread().setContextClassLoader(loader);
    }
  }
}
