"""Avro and Protobuf events from Confluent's own serializers, with no `protoc`."""

import base64
import json

from confluent_kafka.schema_registry import (
    Schema,
    SchemaRegistryClient,
    record_subject_name_strategy,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

_CONTEXT = SerializationContext("events", MessageField.VALUE)


def avro_serializer(registry, schema, references=()):
    client = SchemaRegistryClient({"url": registry.url})
    given = Schema(json.dumps(schema), "AVRO", list(references))
    options = {"subject.name.strategy": topic_subject_name_strategy}
    serialize = AvroSerializer(client, given, conf=options)
    return lambda event: serialize(event, _CONTEXT)


def protobuf_serializer(registry, message_class):
    client = SchemaRegistryClient({"url": registry.url})
    options = {"subject.name.strategy": record_subject_name_strategy}
    serialize = ProtobufSerializer(message_class, client, options)
    return lambda **fields: serialize(message_class(**fields), _CONTEXT)


def proto_fields(**kinds):
    """In text format, numbered from 1. A kind is a scalar or a type, after any `repeated`."""
    lines = []
    for number, (name, written) in enumerate(kinds.items(), 1):
        *repeated, kind = written.split()
        typed = f'type_name: "{kind}"' if "." in kind else f"type: TYPE_{kind.upper()}"
        label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
        lines.append(f'field {{ name: "{name}" number: {number} label: {label} {typed} }}')
    return " ".join(lines)


def proto_file(name, text):
    """Adds a proto3 file, given as a descriptor in text format, to the process's pool."""
    file = text_format.Parse(text, FileDescriptorProto(name=name, syntax="proto3"))
    return descriptor_pool.Default().AddSerializedFile(file.SerializeToString())


def message_class(name):
    return message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(name))


def as_registered(file):
    return base64.b64encode(file.serialized_pb).decode()
