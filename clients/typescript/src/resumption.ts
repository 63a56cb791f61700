/** Keeps what a reply has brought, so that another server can be asked for the rest. */

import { create, isMessage, type Message } from "@bufbuild/protobuf";
import * as v1 from "./v1.js";

export class Resumption {
  /** Whether the reply's last message has come. */
  isComplete = false;
  readonly #request: Message;
  #rest: v1.ResumeRequest | undefined;

  constructor(request: Message) {
    this.#request = request;
  }

  /** The request for the rest. There is none before a reply's headers, nor for any other kind of call. */
  request(): v1.ResumeRequest | undefined {
    return this.#rest;
  }

  /** A server that sends no seed cannot resume. */
  readSeed(seed: string | undefined): void {
    const value = this.#request;
    const request = isMessage(value, v1.ChatRequestSchema)
      ? ({ case: "chat", value } as const)
      : isMessage(value, v1.CompleteRequestSchema) && ({ case: "complete", value } as const);
    if (seed !== undefined && request) {
      const choices = Array.from({ length: request.value.options?.choices ?? 1 }, () => ({}));
      this.#rest ??= create(v1.ResumeRequestSchema, { request, seed: BigInt(seed), choices });
    }
  }

  /** Notes a message, and returns it as the call's own kind. */
  absorb(message: Message): Message | undefined {
    const piece = isMessage(message, v1.ResumeResponseSchema) ? message.piece.value : message;
    if (isMessage(piece, v1.ChatResponseSchema) || isMessage(piece, v1.CompleteResponseSchema)) {
      const received = this.#rest?.choices[piece.choice];
      if (piece.token !== undefined) {
        received?.tokenIds.push(piece.token.id);
      } else if (received !== undefined) {
        received.closingMessages++;
      }
      this.isComplete = piece.usage !== undefined;
    }
    return piece;
  }
}
