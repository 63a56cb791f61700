/** Carries calls to a server: TLS, the key, deadlines, cancelling, errors and trying again. */

import { create, type DescMessage, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { Message, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import { setTimeout as sleep } from "node:timers/promises";
import { BatonService } from "./gen/baton/v1/service_pb.js";
import { Resumption } from "./resumption.js";

const RESUME_WITHIN_MS = 30_000;
const PAUSE_MS = 200;

/** TLS settings. Certificates and keys are the contents of PEM files. */
export interface Tls {
  /** The authorities to trust, in place of Node's usual ones. */
  ca?: string | Uint8Array | undefined;
  /** A certificate chain, for a server that asks who is calling. */
  certificate?: string | Uint8Array | undefined;
  /** The private key of `certificate`. */
  key?: string | Uint8Array | undefined;
  /** The name that the server's certificate must bear, where it is not the address's host. */
  serverName?: string | undefined;
}

export interface ClientOptions {
  /** The server's `--api-key`. */
  apiKey?: string | undefined;
  /** If set, even to `{}`, the client connects by TLS. */
  tls?: Tls | undefined;
  /** How long a reply whose server has gone waits for another. 30 s if unset; with 0 it fails at once. */
  resumeWithinMs?: number | undefined;
}

export interface CallOptions {
  /** The call must end within this time, a stream's last message included. */
  timeoutMs?: number | undefined;
  /** Cancels the call, which then throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

/** A failed call. Its message is for people, and may end with a line that starts `help: `. */
export class BatonError extends Error {
  override name = "BatonError";

  constructor(
    readonly code: grpc.status,
    message: string,
  ) {
    super(message);
  }
}

interface Method<In extends DescMessage, Out extends DescMessage> {
  name: string;
  input: In;
  output: Out;
}

interface Attempt {
  server: number;
  deadline: number;
  signal: AbortSignal | undefined;
  resumption: Resumption;
}

export class Transport {
  readonly #clients: grpc.Client[];
  readonly #metadata = new grpc.Metadata();
  readonly #calls = new Set<grpc.Call>();
  readonly #resumeWithinMs: number;
  /** The index of the server that calls go to first. */
  #current = 0;
  #isClosed = false;

  constructor(addresses: readonly string[], { apiKey, tls, resumeWithinMs }: ClientOptions) {
    if (addresses.length === 0) {
      throw new TypeError("give at least one address");
    }
    if (apiKey !== undefined) {
      this.#metadata.set("authorization", `Bearer ${apiKey.trim()}`);
    }
    const options = {
      // A batch of embeddings is easily larger than the usual limit.
      "grpc.max_receive_message_length": -1,
      // While a call is open, pings find out a server that has frozen or been cut off.
      "grpc.keepalive_time_ms": addresses.length === 1 ? 30_000 : 5_000,
      "grpc.keepalive_timeout_ms": addresses.length === 1 ? 20_000 : 5_000,
      // A server that is back must be found while a reply can still be resumed.
      "grpc.max_reconnect_backoff_ms": 2_000,
      ...(tls?.serverName === undefined ? {} : { "grpc.ssl_target_name_override": tls.serverName }),
    };
    this.#clients = addresses.map((address) => new grpc.Client(address, credentials(tls), options));
    this.#resumeWithinMs = resumeWithinMs ?? RESUME_WITHIN_MS;
  }

  /** On the wire, a single response is a stream of one message. */
  async unary<In extends DescMessage, Out extends DescMessage>(
    method: Method<In, Out>,
    request: MessageInitShape<In>,
    options?: CallOptions,
  ): Promise<MessageShape<Out>> {
    let response: MessageShape<Out> | undefined;
    for await (const message of this.stream(method, request, options)) {
      response = message;
    }
    if (response === undefined) {
      throw new BatonError(grpc.status.INTERNAL, `the server did not answer ${method.name} with a message`);
    }
    return response;
  }

  /** A call that has had no answer tries each server once. A reply that has begun tries them until its time is up. */
  async *stream<In extends DescMessage, Out extends DescMessage>(
    method: Method<In, Out>,
    init: MessageInitShape<In>,
    { timeoutMs, signal }: CallOptions = {},
  ): AsyncIterableIterator<MessageShape<Out>> {
    const request = create(method.input, init);
    const resumption = new Resumption(request);
    const deadline = Date.now() + (timeoutMs ?? Infinity);
    let hasBegun = false;
    let brokeAt: number | undefined;
    for (let tries = 1, server = this.#current; ; tries++) {
      const attempt = { server, deadline, signal, resumption };
      const rest = resumption.request();
      try {
        const messages: AsyncIterable<Message> =
          rest === undefined
            ? this.#attempt(method, request, attempt)
            : this.#attempt(BatonService.method.resume, rest, attempt);
        for await (const message of messages) {
          [hasBegun, brokeAt] = [true, undefined];
          yield resumption.absorb(message) as MessageShape<Out>;
        }
        return;
      } catch (error) {
        signal?.throwIfAborted();
        if (!isServiceError(error)) {
          throw error;
        }
        // A new leader has no room until its workers are back.
        const isTooSoon = brokeAt !== undefined && error.code === grpc.status.FAILED_PRECONDITION;
        const mayPass = (error.code === grpc.status.UNAVAILABLE || isTooSoon) && !("baton-final" in error.metadata.getMap());
        if (mayPass && resumption.isComplete) {
          return;
        }
        const resumes = resumption.request() !== undefined;
        brokeAt ??= resumes ? Date.now() : undefined;
        const hasTime = brokeAt !== undefined && Date.now() - brokeAt < this.#resumeWithinMs;
        if (!mayPass || !(hasTime || (!hasBegun && tries < this.#clients.length))) {
          throw new BatonError(error.code, error.details);
        }
        server = this.#current = (server + 1) % this.#clients.length;
        await sleep(resumes ? PAUSE_MS : 0);
        if (this.#isClosed) {
          throw new BatonError(grpc.status.CANCELLED, "the client was closed");
        }
      }
    }
  }

  async *#attempt<In extends DescMessage, Out extends DescMessage>(
    method: Method<In, Out>,
    request: MessageShape<In>,
    { server, deadline, signal, resumption }: Attempt,
  ): AsyncIterableIterator<MessageShape<Out>> {
    signal?.throwIfAborted();
    const call = (this.#clients[server] as grpc.Client).makeServerStreamRequest(
      `/baton.v1.BatonService/${method.name}`,
      (bytes: Uint8Array) => Buffer.from(bytes),
      (bytes) => fromBinary(method.output, bytes),
      toBinary(method.input, request),
      this.#metadata,
      { deadline },
    );
    call.on("metadata", (headers: grpc.Metadata) => {
      resumption.readSeed(headers.get("baton-seed")[0]?.toString());
    });
    const cancel = (): void => {
      call.cancel();
    };
    // Cancelling makes the call report an error when nobody reads it any more.
    call.on("error", () => undefined);
    signal?.addEventListener("abort", cancel);
    this.#calls.add(call);
    try {
      for await (const message of call) {
        signal?.throwIfAborted();
        yield message as MessageShape<Out>;
      }
    } finally {
      this.#calls.delete(call);
      signal?.removeEventListener("abort", cancel);
      cancel();
    }
  }

  close(): void {
    for (const call of this.#calls) {
      call.cancel();
    }
    this.#isClosed = true;
    for (const client of this.#clients) {
      client.close();
    }
  }
}

function credentials(tls: Tls | undefined): grpc.ChannelCredentials {
  if (tls === undefined) {
    return grpc.credentials.createInsecure();
  }
  const pem = (contents: Tls["ca"]): Buffer | null => (contents === undefined ? null : Buffer.from(contents));
  return grpc.credentials.createSsl(pem(tls.ca), pem(tls.key), pem(tls.certificate));
}

function isServiceError(error: unknown): error is grpc.ServiceError {
  return error instanceof Error && "code" in error && "details" in error;
}
