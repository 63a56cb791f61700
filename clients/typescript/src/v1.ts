/** The messages and enums of `baton.v1`. */

export * from "./gen/baton/v1/cluster_pb.js";
export * from "./gen/baton/v1/inference_pb.js";
export * from "./gen/baton/v1/models_pb.js";
