"""An OpenAI-style server with known timing and faults on demand. A word is a token.

Run as a program it prints its port. POST /control replaces its behaviour; GET /state tells what it has seen.
"""

import asyncio
import json
import os
import socket
import struct
import time

from aiohttp import web

DEFAULTS = {
    "ttft": 0.0,
    "tpot": 0.0,
    "slots": 100_000,  # requests served at once; the rest wait
    "barrier": 0,  # no reply starts until this many requests are in flight
    "faults": [None],  # request i gets faults[i % len(faults)]
    "most_tokens": 1_000_000,
    "most_input": 1_000_000,
    "tokens_per_chunk": 1,
    "usage": True,
    "reasoning": None,  # the delta's field for the first half of the tokens
    "calls": None,  # [name, arguments] for each request in turn
    "raw": None,  # a file to replay, a byte at a time
    "status": 200,
    "api_key": None,
    "model": "fake",
    "owner": "test",
    "metrics": None,
    "fields": None,  # the request fields it accepts, if it is strict
    "running_usage": False,
    "tokenizes": False,
    "greets": False,  # opens a completion with an empty chunk
    "special": 0,  # tokens without text at the start of a reply
}


def shared_length(first, second):
    pairs = list(zip(first, second, strict=False))
    return next((place for place, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))


class Fake:
    def __init__(self, **behaviour):
        self.reset(behaviour)

    def reset(self, behaviour):
        assert behaviour.keys() <= DEFAULTS.keys(), behaviour
        vars(self).update(DEFAULTS | behaviour)
        self.seen, self.prompts, self.keys = [], [], []
        self.in_flight = self.peak = self.cancelled = 0
        self.gate, self.released = asyncio.Semaphore(self.slots), asyncio.Event()

    async def control(self, request):
        self.reset(await request.json())
        return web.json_response({})

    async def release(self, request):
        self.released.set()
        return web.json_response({})

    async def state(self, request):
        names = ("seen", "keys", "peak", "in_flight", "cancelled")
        return web.json_response({name: getattr(self, name) for name in names} | {"pid": os.getpid()})

    def check_key(self, request):
        if self.api_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            raise web.HTTPUnauthorized()

    async def models(self, request):
        self.check_key(request)
        return web.json_response({"object": "list", "data": [{"id": self.model, "owned_by": self.owner}]})

    async def health(self, request):
        return web.json_response({"version": "0.0-fake"})

    async def gauges(self, request):
        if not self.metrics or request.path not in self.metrics:
            raise web.HTTPNotFound()
        return web.Response(text=self.metrics[request.path])

    async def tokenize(self, request):
        if not self.tokenizes:
            raise web.HTTPNotFound()
        return web.json_response({"tokens": [0] * len((await request.json())["prompt"].split())})

    async def embeddings(self, request):
        body = await request.json()
        data = [{"object": "embedding", "index": 0, "embedding": [float(len(body["input"])), 1.0]}]
        return web.json_response({"object": "list", "model": body["model"], "data": data})

    async def complete(self, request):
        arrived = time.perf_counter()
        self.check_key(request)
        body = await request.json()
        if self.fields and (body.keys() - set(self.fields) or body["model"] != self.model):
            return web.json_response({"object": "error", "message": "unknown field or model", "code": 400}, status=400)
        number = len(self.seen)
        self.seen.append(body)
        self.keys.append(request.headers.get("Authorization"))
        fault = self.faults[number % len(self.faults)]
        if fault == "429":
            message = f"slow down, {request.headers.get('Authorization')} <script>alert(1)</script> [/bold] \x1b[2J"
            return web.json_response({"error": {"message": message}}, status=429)
        if fault == "unstreamed" or not body.get("stream"):
            return web.json_response({"model": body["model"], "choices": [{"text": "whole", "finish_reason": "stop"}]})
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        if self.barrier and self.in_flight >= self.barrier:
            self.released.set()
        try:
            response = web.StreamResponse(status=self.status, headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            if self.barrier:
                await self.released.wait()
            waits = self.barrier or self.gate.locked()
            async with self.gate:
                if self.raw:
                    await self.replay(response)
                else:
                    await self.stream(request, response, body, number, fault, time.perf_counter() if waits else arrived)
            return response
        except (asyncio.CancelledError, ConnectionError):
            self.cancelled += 1
            raise
        finally:
            self.in_flight -= 1

    async def converse(self, request):
        """OpenAI's responses and Anthropic's messages. Each holds a tool's argument that is called "model"."""
        self.check_key(request)
        self.seen.append(body := await request.json())
        self.keys.append({name: request.headers.get(name) for name in ("x-api-key", "anthropic-version", "cookie")})
        holder, end = ("response", "response.completed") if "responses" in request.path else ("message", "message_stop")
        whole = {"content": [{"type": "tool_use", "input": {"model": "estate"}}], "model": body["model"]}
        if not body.get("stream"):
            return web.json_response(whole, headers={"Set-Cookie": "user=first"})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(f"event: start\ndata: {json.dumps({'type': 'start', holder: whole})}\n\n".encode())
        await response.write(f"event: {end}\n".encode())
        if not self.faults[(len(self.seen) - 1) % len(self.faults)]:
            await response.write(f"data: {json.dumps({'type': end})}\n\n".encode())
        return response

    async def replay(self, response):
        with open(self.raw, "rb") as file:
            for byte in file.read():
                await response.write(bytes([byte]))
                await asyncio.sleep(0.002 if byte > 127 else 0)

    async def stream(self, request, response, body, number, fault, began):
        chat = "messages" in body
        words = (" ".join(str(turn["content"]) for turn in body["messages"]) if chat else body["prompt"]).split()
        cached = max((shared_length(words, earlier) for earlier in self.prompts[-200:]), default=0)
        self.prompts.append(words)
        count = min(body.get("max_tokens", 8), self.most_tokens)

        def usage(tokens):
            details = {"prompt_tokens_details": {"cached_tokens": cached}}
            return {"prompt_tokens": min(len(words), self.most_input), "completion_tokens": tokens, **details}

        async def emit(delta, finish=None, **more):
            choice = {"delta": delta} if chat else {"text": delta.get("content", "")}
            await send({"choices": [{"index": 0, **choice, "finish_reason": finish}], **more})

        async def send(event):
            head = {"id": f"cmpl-{number:032x}", "object": "chunk", "created": 1, "model": body["model"]}
            await response.write(f"data: {json.dumps(head | event)}\n\n".encode())

        if chat or self.greets:
            await emit({"role": "assistant", "content": ""})
        for token in range(0, count, self.tokens_per_chunk):
            if token == 2 and fault and not await self.misbehave(fault, request, response, send):
                return
            # Deadlines, not delays, so that lateness does not add up.
            await asyncio.sleep(max(0, began + self.ttft + token * self.tpot - time.perf_counter()))
            field = self.reasoning if self.reasoning and token < count // 2 else "content"
            running = {"usage": usage(token + 1)} if self.running_usage else {}
            text = "" if token < self.special else " word" * min(self.tokens_per_chunk, count - token)
            await emit({field: text}, **running)
        if self.calls and (call := self.calls[number % len(self.calls)]):
            await emit({"tool_calls": [{"index": 0, "function": {"name": call[0], "arguments": call[1][:5]}}]})
            await emit({"tool_calls": [{"index": 0, "function": {"arguments": call[1][5:]}}]})
        await emit({}, "length")
        if self.usage:
            await send({"choices": [], "usage": usage(count)})
        await response.write(b"data: [DONE]\n\n")

    async def misbehave(self, fault, request, response, send):
        """Returns whether the stream goes on."""
        if fault in ("stall", "pause"):
            await self.released.wait()
        while fault == "pings":
            await response.write(b": ping\n\n")
            await asyncio.sleep(0.02)
        if fault == "reset":
            linger = struct.pack("ii", 1, 0)
            request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            request.transport.abort()
        elif fault == "error_event":
            await send({"error": {"message": "out of memory", "code": 500}})
            await response.write(b"data: [DONE]\n\n")
        elif fault == "garbage":
            await response.write(b"data: {not json}\n\n")
        elif fault == "half_event":
            await response.write(b'data: {"choices": [{"te')
        elif fault == "die":
            print("fatal: the device fell off the bus", flush=True)
            os._exit(3)
        return fault == "pause"


async def serve(port=0, **behaviour):
    fake, app = Fake(**behaviour), web.Application()
    app.add_routes([web.get(route, fake.health) for route in ("/health", "/ready", "/version")])
    app.add_routes([web.get(route, fake.gauges) for route in ("/metrics", "/prometheus/metrics")])
    app.add_routes([web.post(route, fake.complete) for route in ("/v1/completions", "/v1/chat/completions")])
    app.add_routes([web.post(route, fake.converse) for route in ("/v1/responses", "/v1/messages")])
    app.add_routes([web.get("/v1/models", fake.models), web.post("/v1/embeddings", fake.embeddings)])
    app.add_routes([web.post("/control", fake.control), web.post("/release", fake.release)])
    app.add_routes([web.get("/state", fake.state), web.post("/tokenize", fake.tokenize)])
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
