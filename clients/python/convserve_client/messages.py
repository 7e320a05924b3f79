"""The messages of large_image.proto, from the descriptor that scripts/client-schema writes.

They are built on import, because generated code ties its users to one version of protobuf.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_schema = text_format.Parse(
    (resources.files(__package__) / "large_image.txtpb").read_text(encoding="utf-8"),
    descriptor_pb2.FileDescriptorSet(),
)
# The default pool may hold a program's own stubs of the same names.
_pool = descriptor_pool.DescriptorPool()
# Every class is made and kept: protobuf 4.22 crashes on a field whose message has none.
_classes = message_factory.GetMessages(_schema.file, _pool)
_infer = _pool.FindServiceByName("convserve.v1.LargeImage").methods_by_name["Infer"]

METHOD = f"/{_infer.containing_service.full_name}/{_infer.name}"
InferRequest: Any = _classes[_infer.input_type.full_name]
InferResponse: Any = _classes[_infer.output_type.full_name]
