"""The messages and enum values of `baton.v1`, under their names in the .proto files."""

# ruff: noqa: F403
from baton.v1.cluster_pb2 import *
from baton.v1.inference_pb2 import *
from baton.v1.models_pb2 import *
