/** Where the library logs. `console`, pino and winston all fit. */
export interface Logger {
  info(text: string): void;
  warn(text: string): void;
  /** Default: `warn`. */
  error?(text: string): void;
}

/** @internal */
export const stderrLogger: Logger = {
  info: (text) => console.error(`ackgate: ${text}`),
  warn: (text) => console.error(`ackgate: warning: ${text}`),
  error: (text) => console.error(`ackgate: error: ${text}`),
};

/** @internal Keeps a user's text on one line. */
export const quote = (text: string): string => JSON.stringify(text);

/** @internal Starts each line with the queue's name. */
export function forQueue(logger: Logger, queue: string): Required<Logger> {
  return {
    info: (text) => logger.info(`queue ${quote(queue)}: ${text}`),
    warn: (text) => logger.warn(`queue ${quote(queue)}: ${text}`),
    error: (text) => (logger.error ?? logger.warn).call(logger, `queue ${quote(queue)}: ${text}`),
  };
}
