"""Generates the messages from the API's .proto files when the package is built."""

import re
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


# The number of its type parameters differs between releases of hatchling.
class GenerateMessages(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # A source distribution carries the files that a checkout has two folders up.
        protos = root / "proto" if (root / "proto").is_dir() else root.parents[1] / "proto"
        if self.target_name == "sdist":
            build_data["force_include"][str(protos / "baton/v1")] = "proto/baton/v1"
            return

        source = root / "src"
        files = sorted(str(file) for file in protos.glob("baton/v1/*.proto"))
        if protoc.main(["protoc", f"-I{protos}", f"--python_out={source}", f"--pyi_out={source}", *files]) != 0:
            raise RuntimeError(f"cannot compile the .proto files in {protos}")
        runtime = re.search(r"Protobuf Python Version: (\S+)", (source / "baton/v1/service_pb2.py").read_text())
        if runtime is None:
            raise RuntimeError("the generated messages do not say which protobuf they need")
        build_data["artifacts"].append("src/baton/v1/*_pb2.py*")
        build_data["dependencies"].append(f"protobuf>={runtime[1]}")
