"""Masks every text field of every reply, so that a new method or field can't leak a secret.

A packed result is bytes here. It is masked when it is packed.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import grpc
from google.protobuf.message import Message

from fleetprof.common.masking.fields import mask_field, mask_labels

# It is rendered from a profile that is masked already.
_RENDERED = "profiling_stats"


class MaskReplies(grpc.aio.ServerInterceptor):
    def __init__(self, node_labels: Mapping[str, str]) -> None:
        self._node_labels = node_labels

    async def intercept_service(
        self, continuation: Any, handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        if (handler := await continuation(handler_call_details)) is None:
            return None

        def serialize(reply: Message) -> Any:
            mask_message(reply, self._node_labels)
            return handler.response_serializer(reply)

        return handler._replace(response_serializer=serialize)


def mask_message(message: Any, node_labels: Mapping[str, str]) -> None:
    """In place."""
    for name in _text_fields(message.DESCRIPTOR):
        value = getattr(message, name)
        if isinstance(value, str):
            if value and (masked := mask_field(name, value)) != value:
                setattr(message, name, masked)
        elif isinstance(value, Message):
            if message.HasField(name):
                mask_message(value, node_labels)
        elif isinstance(value, Mapping):
            if (labels := mask_labels(value, node_labels)) != dict(value):
                message.ClearField(name)
                getattr(message, name).update(labels)
        else:
            for index, item in enumerate(value):
                if isinstance(item, str):
                    value[index] = mask_field(name, item)
                else:
                    mask_message(item, node_labels)


@cache
def _text_fields(descriptor: Any) -> list[str]:
    return [
        field.name
        for field in descriptor.fields
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name != _RENDERED
    ]
