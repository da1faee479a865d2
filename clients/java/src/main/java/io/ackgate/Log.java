package io.ackgate;

import com.fasterxml.jackson.core.io.JsonStringEncoder;
import java.lang.System.Logger.Level;

/** The library's log, named {@code io.ackgate}. */
final class Log {
  private static final System.Logger LOGGER = System.getLogger("io.ackgate");

  private Log() {}

  static void info(String text) {
    LOGGER.log(Level.INFO, text);
  }

  static void warn(String text) {
    LOGGER.log(Level.WARNING, text);
  }

  static void warn(String text, Throwable cause) {
    try {
      LOGGER.log(Level.WARNING, text, cause);
    } catch (Throwable unprintable) {
      warn(text + ": " + cause.getClass().getName());
    }
  }

  static void error(String text) {
    LOGGER.log(Level.ERROR, text);
  }

  /** Keeps text from elsewhere on one line. */
  static String quote(String text) {
    return '"' + String.valueOf(JsonStringEncoder.getInstance().quoteAsString(text)) + '"';
  }
}
