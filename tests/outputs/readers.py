"""Reads our output with other people's libraries: `readers.py COMMAND ARGUMENT...`, which prints JSON lines."""

import json
import sys
from collections.abc import Callable
from typing import Any

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from standardwebhooks import Webhook


def show(value: object) -> None:
    """Shows what JSON lacks with its Python type, so that a test sees that a logical type was understood."""

    def typed(other: object) -> str:
        return f"{type(other).__name__} {other.hex() if isinstance(other, bytes) else other}"

    text = json.dumps(value, default=typed)
    print(json.dumps(json.loads(text, parse_constant=lambda name: f"float {name}")))


def containers(*paths: str) -> None:
    """The records of container files, each read with its own schema."""
    read_containers(paths, None)


def containers_as_last(*paths: str) -> None:
    """The records of container files, all read with the schema of the last."""
    with open(paths[-1], "rb") as file:
        read_containers(paths, fastavro.reader(file).writer_schema)


def read_containers(paths: tuple[str, ...], schema: Any) -> None:
    for path in paths:
        with open(path, "rb") as file:
            for record in fastavro.reader(file, schema):
                show(record)


def create_topic(broker: str, topic: str, partitions: str, *settings: str) -> None:
    admin = AdminClient({"bootstrap.servers": broker})
    config = dict(setting.split("=") for setting in settings)
    admin.create_topics([NewTopic(topic, int(partitions), config=config)])[topic].result()


def consume_avro(broker: str, topic: str, registry: str) -> None:
    """Every message of a topic, decoded through the registry."""
    decode = AvroDeserializer(SchemaRegistryClient({"url": registry}))
    consumer = Consumer({"bootstrap.servers": broker, "group.id": "readers", "enable.partition.eof": True})
    unfinished = set(consumer.list_topics(topic).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unfinished])
    while unfinished:
        for message in consumer.consume(1000, 0.1):
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF, error
                unfinished -= {message.partition()}
            else:
                key = decode(message.key(), SerializationContext(topic, MessageField.KEY))
                value = decode(message.value(), SerializationContext(topic, MessageField.VALUE))
                show({"partition": message.partition(), "key": key, "value": value})


def verify(secret: str, headers: str) -> None:
    """The body on standard input, if its signature is right."""
    show(Webhook(secret).verify(sys.stdin.buffer.read(), json.loads(headers)))


COMMANDS: list[Callable[..., None]] = [containers, containers_as_last, create_topic, consume_avro, verify]

if __name__ == "__main__":
    {command.__name__: command for command in COMMANDS}[sys.argv[1]](*sys.argv[2:])
