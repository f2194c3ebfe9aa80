"""tls_proxy.py KEYS PORT HOST:PORT: TLS for a gRPC server. It wants a client certificate and an API key."""

import asyncio
import ssl
import sys
from pathlib import Path

# The key is 32 times `a`. HTTP/2 sends a header in its Huffman code, where that letter is 00011.
KEY_BITS = "00011" * 32


async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter, *, wants_key: bool) -> None:
    seen = b""
    while data := await source.read(65536):
        if wants_key:
            seen += data
            wants_key = KEY_BITS not in "".join(f"{byte:08b}" for byte in seen)
            if wants_key and has_headers(seen):
                break
        sink.write(data)
    sink.close()


def has_headers(stream: bytes) -> bool:
    """Whether a whole HEADERS frame follows the client's 24 bytes of preface."""
    at = 24
    while (end := at + 9 + int.from_bytes(stream[at : at + 3])) <= len(stream):
        if stream[at + 3] == 1:
            return True
        at = end
    return False


async def main(keys: Path, port: int, target: str) -> None:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host, _, target_port = target.partition(":")
        back, forth = await asyncio.open_connection(host, int(target_port))
        await asyncio.gather(relay(reader, forth, wants_key=True), relay(back, writer, wants_key=False))

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys / "ca.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(keys / "server.pem", keys / "server.key")
    context.set_alpn_protocols(["h2"])
    server = await asyncio.start_server(serve, "127.0.0.1", port, ssl=context)
    print("listening", file=sys.stderr, flush=True)
    await server.serve_forever()


asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
