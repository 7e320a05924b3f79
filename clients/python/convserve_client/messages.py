"""The messages of large_image.proto.

They are built on import, because generated code ties its users to one version of protobuf.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PACKAGE = "convserve.v1"
METHOD = f"/{PACKAGE}.LargeImage/Infer"

# Fields are numbered from 1. One that is not repeated has presence, as in a oneof.
FIELDS = {
    "InferRequest": "Start start, Chunk chunk",
    "InferResponse": "Accepted accepted, OutputHeader output, Chunk chunk, double progress",
    "Start": "string model_name, string model_version, Input[] inputs, Output[] outputs, "
    "int64 level, string region",
    "Input": "string name, Tensor tensor, int64 file_size",
    "Tensor": "string datatype, int64[] shape, bytes data",
    "Output": "string name, int64 classification, bool argmax, double threshold, "
    "string encoding, int64 quality, int64 bit_depth, bool pyramid, bool keep_location, "
    "bool palette",
    "AxisOrder": "int32[] axes",
    "Accepted": "string model_name, string model_version, AxisOrder[] input_orders, "
    "string preprocessing, MappingEntry[] mapping",
    "MappingEntry": "string key, double value",
    "OutputHeader": "int32 index, string name, string datatype, int64[] shape, AxisOrder order, "
    "bool is_file, int64 pixel_bytes, bool is_mask",
    "Chunk": "int32 index, int64 offset, bytes data",
}


def build_pool() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="large_image.proto", package=PACKAGE)
    for name, fields in FIELDS.items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(fields.split(", "), 1):
            kind, field_name = declaration.split()
            field = message.field.add(name=field_name, number=number)
            field.label = kinds.LABEL_REPEATED if kind.endswith("[]") else kinds.LABEL_OPTIONAL
            kind = kind.removesuffix("[]")
            field.type = getattr(
                kinds, "TYPE_MESSAGE" if kind in FIELDS else f"TYPE_{kind.upper()}"
            )
            if kind in FIELDS:
                field.type_name = f".{PACKAGE}.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


POOL = build_pool()
InferRequest: Any = message_factory.GetMessageClass(
    POOL.FindMessageTypeByName(f"{PACKAGE}.InferRequest")
)
InferResponse: Any = message_factory.GetMessageClass(
    POOL.FindMessageTypeByName(f"{PACKAGE}.InferResponse")
)
