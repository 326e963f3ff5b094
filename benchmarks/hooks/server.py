"""Serves one long answer at once, an HTTP chunk for each event: as text, or as tool arguments."""

import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from pydoc_data.topics import topics

EVENTS = 30_000
# Python's own help pages: prose and code that the redactor was not written around.
WORDS = re.findall(r"\s*\S{1,8}", "".join(topics.values()))[:EVENTS]


def body(block, delta_type, field, pieces, stop_reason):
    usage = {"input_tokens": 9, "output_tokens": len(pieces)}
    events = [
        {"type": "message_start", "message": {"id": "m", "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": delta_type, field: piece}}
            for piece in pieces
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]
    chunks = [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events]
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


def main():
    call = {"type": "tool_use", "id": "c", "name": "write", "input": {}}
    fragments = ['{"text": "', *(json.dumps(word)[1:-1] for word in WORDS), '"}']
    bodies = {
        "text": body({"type": "text", "text": ""}, "text_delta", "text", WORDS, "end_turn"),
        "tool": body(call, "input_json_delta", "partial_json", fragments, "tool_use"),
    }

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n"
                b"transfer-encoding: chunked\r\n\r\n" + bodies[request["model"]]
            )

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        print(f"http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
