package minimr;

import java.time.LocalDateTime;
import java.time.format.DateTimeFormatter;
import org.slf4j.ILoggerFactory;
import org.slf4j.IMarkerFactory;
import org.slf4j.Marker;
import org.slf4j.event.Level;
import org.slf4j.helpers.BasicMarkerFactory;
import org.slf4j.helpers.LegacyAbstractLogger;
import org.slf4j.helpers.MessageFormatter;
import org.slf4j.helpers.NOPMDCAdapter;
import org.slf4j.spi.MDCAdapter;
import org.slf4j.spi.SLF4JServiceProvider;

/** Logs to stderr in Hadoop's layout, without the start-up time of Log4j. */
public final class LoggerProvider implements SLF4JServiceProvider {
  private static final DateTimeFormatter TIME_FORMAT =
      DateTimeFormatter.ofPattern("yyyy-MM-dd HH:mm:ss,SSS");

  @Override
  public ILoggerFactory getLoggerFactory() {
    return StderrLogger::new;
  }

  @Override
  public IMarkerFactory getMarkerFactory() {
    return new BasicMarkerFactory();
  }

  @Override
  public MDCAdapter getMDCAdapter() {
    return new NOPMDCAdapter();
  }

  @Override
  public String getRequestedApiVersion() {
    return "2.0";
  }

  @Override
  public void initialize() {}

  @SuppressWarnings("serial")
  private static final class StderrLogger extends LegacyAbstractLogger {
    StderrLogger(String name) {
      this.name = name;
    }

    @Override
    public boolean isTraceEnabled() {
      return false;
    }

    @Override
    public boolean isDebugEnabled() {
      return false;
    }

    /** Of Hadoop's own INFO messages, only a job's progress and counters are shown. */
    @Override
    public boolean isInfoEnabled() {
      return !name.startsWith("org.apache.hadoop.") || name.endsWith(".mapreduce.Job")
          || name.contains(".examples.");
    }

    @Override
    public boolean isWarnEnabled() {
      return !name.matches(
          ".*\\.(NativeCodeLoader|JobResourceUploader|Shell|MetricsConfig|MetricsSystemImpl)");
    }

    @Override
    public boolean isErrorEnabled() {
      return true;
    }

    @Override
    protected String getFullyQualifiedCallerName() {
      return null;
    }

    @Override
    protected void handleNormalizedLoggingCall(
        Level level, Marker marker, String pattern, Object[] arguments, Throwable error) {
      String shortName = name.substring(name.lastIndexOf('.', name.lastIndexOf('.') - 1) + 1);
      System.err.println(TIME_FORMAT.format(LocalDateTime.now()) + " " + level + " " + shortName
          + ": " + MessageFormatter.basicArrayFormat(pattern, arguments));
      if (error != null) {
        error.printStackTrace();
      }
    }
  }
}
