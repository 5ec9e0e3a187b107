"""A gRPC server on grpcio, on loopback.

Usage: server.py DESCRIPTOR_SET [CERTIFICATE KEY]
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

# The classes of messages are made at run time, so their fields have no static types.
Handler = Callable[[Any, grpc.ServicerContext], dict[str, object]]

POOL = descriptor_pool.DescriptorPool()


def describe(request: Any, context: grpc.ServicerContext) -> dict[str, object]:
    context.set_compression(grpc.Compression.Gzip)
    context.set_trailing_metadata((("x-served-by", "grpcio"),))
    metadata = {
        name: value.hex() if isinstance(value, bytes) else value
        for name, value in context.invocation_metadata()
    }
    json = json_format.MessageToJson(request, descriptor_pool=POOL)
    return {"sample": request, "json": json, "metadata": metadata}


def fail(request: Any, context: grpc.ServicerContext) -> dict[str, object]:
    context.abort(grpc.StatusCode[request.code], request.message)


def hang(_request: Any, context: grpc.ServicerContext) -> dict[str, object]:
    ended = threading.Event()
    context.add_callback(ended.set)
    print(f"time left {context.time_remaining()}", file=sys.stderr, flush=True)
    ended.wait()
    print(f"ended with {context.time_remaining()}", file=sys.stderr, flush=True)
    return {}


def get_quote(request: Any, context: grpc.ServicerContext) -> dict[str, object]:
    if request.sku != "teapot":
        context.abort(grpc.StatusCode.NOT_FOUND, "it has no price")
    discount = 50 * request.earlier_purchases
    return {"price_cents": 2450, "discount_cents": discount, "valid_until": {"seconds": 1_798_761_600}}


def route(name: str, handler: Handler) -> grpc.GenericRpcHandler:
    method = POOL.FindMethodByName(name)
    request = message_factory.GetMessageClass(method.input_type)
    reply = message_factory.GetMessageClass(method.output_type)

    def serve(message: bytes, context: grpc.ServicerContext) -> bytes:
        return reply(**handler(request.FromString(message), context)).SerializeToString()

    unary: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(serve)
    return grpc.method_handlers_generic_handler(method.containing_service.full_name, {method.name: unary})


def main(descriptors: bytes, certificate: bytes | None = None, key: bytes | None = None) -> None:
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        POOL.Add(file)
    routes = [
        route("probe.Probe.Describe", describe),
        route("probe.Probe.Fail", fail),
        route("probe.Probe.Hang", hang),
        route("shop.Pricing.GetQuote", get_quote),
    ]
    server = grpc.server(ThreadPoolExecutor(), routes)
    if certificate and key:
        scheme, port = (
            "grpcs",
            server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)])),
        )
    else:
        scheme, port = "grpc", server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"Running on {scheme}://127.0.0.1:{port}", file=sys.stderr, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main(*(Path(path).read_bytes() for path in sys.argv[1:]))
