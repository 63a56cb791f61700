/** A client for Baton's gRPC API. */

export { status as Code } from "@grpc/grpc-js";
export { Client } from "./client.js";
export { BatonError, type CallOptions, type ClientOptions, type Tls } from "./transport.js";
export * as v1 from "./v1.js";
