/** Carries calls to a server: TLS, the key, deadlines, cancelling and errors. */

import { create, type DescMessage, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";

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

export class Transport {
  readonly #client: grpc.Client;
  readonly #metadata = new grpc.Metadata();
  readonly #calls = new Set<grpc.Call>();

  constructor(address: string, { apiKey, tls }: ClientOptions) {
    if (apiKey !== undefined) {
      this.#metadata.set("authorization", `Bearer ${apiKey.trim()}`);
    }
    this.#client = new grpc.Client(address, credentials(tls), {
      // A batch of embeddings is easily larger than the usual limit.
      "grpc.max_receive_message_length": -1,
      // While a call is open, pings find out a server that has frozen or been cut off.
      "grpc.keepalive_time_ms": 30_000,
      ...(tls?.serverName === undefined ? {} : { "grpc.ssl_target_name_override": tls.serverName }),
    });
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

  async *stream<In extends DescMessage, Out extends DescMessage>(
    method: Method<In, Out>,
    request: MessageInitShape<In>,
    { timeoutMs, signal }: CallOptions = {},
  ): AsyncIterableIterator<MessageShape<Out>> {
    signal?.throwIfAborted();
    const call = this.#client.makeServerStreamRequest(
      `/baton.v1.BatonService/${method.name}`,
      (bytes: Uint8Array) => Buffer.from(bytes),
      (bytes) => fromBinary(method.output, bytes),
      toBinary(method.input, create(method.input, request)),
      this.#metadata,
      { deadline: Date.now() + (timeoutMs ?? Infinity) },
    );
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
    } catch (error) {
      signal?.throwIfAborted();
      throw isServiceError(error) ? new BatonError(error.code, error.details) : error;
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
    this.#client.close();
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
