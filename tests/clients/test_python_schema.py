import subprocess
import sys
from pathlib import Path

from harness import ROOT

CLIENT = ROOT / "clients" / "python"


def test_the_schema_is_that_of_the_proto_file(tmp_path: Path) -> None:
    fresh = tmp_path / "large_image.txtpb"
    subprocess.run([ROOT / "scripts" / "client-schema", fresh], check=True)
    committed = CLIENT / "convserve_client" / fresh.name
    assert committed.read_text() == fresh.read_text(), (
        f"{fresh.name} differs from proto/large_image.proto; run scripts/client-schema"
    )


def test_the_default_pool_is_left_to_a_programs_own_stubs() -> None:
    program = """
import convserve_client
import tritonclient.grpc
from google.protobuf import descriptor_pb2, descriptor_pool

own = descriptor_pb2.FileDescriptorProto(
    name="large_image.proto", package="convserve.v1", message_type=[{"name": "InferRequest"}]
)
descriptor_pool.Default().AddSerializedFile(own.SerializeToString())
"""
    subprocess.run([sys.executable, "-c", program], cwd=CLIENT, check=True)
