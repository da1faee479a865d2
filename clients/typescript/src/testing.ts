/** For unit tests, with no gateway: run a handler, or stand in for the client. */
export { type SentMessage } from "./memory-broker.js";
export { MemoryClient, type MemoryClientOptions } from "./memory-client.js";
export {
  runBatchHandler,
  runHandler,
  type TestMessage,
  type TestOptions,
  type TestResult,
} from "./test-run.js";
