"""A server with known timing, cheap enough to write tens of thousands of chunks a second, each in its own packet.

It takes the arguments of `vllm serve`, so that the gateway can start it. The "model" is TTFT_MS,TPOT_MS,SLOTS.
"""

import argparse
import asyncio
import json
import re


def framed(data):
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def chunk(text, finish=None, **more):
    choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": finish}
    head = {"id": f"cmpl-{'0' * 32}", "object": "text_completion", "created": 1700000000, "model": "paced"}
    return framed(json.dumps({**head, "choices": [choice], **more}))


async def serve(port, ttft, tpot, slots):
    loop, gate, token = asyncio.get_running_loop(), asyncio.Semaphore(slots), chunk(" word")

    async def answer(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if head.startswith(b"GET"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}")
        else:
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head.lower())[1]))
            count = json.loads(body)["max_tokens"]
            async with gate:
                began = loop.time()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n")
                writer.write(b"Transfer-Encoding: chunked\r\n\r\n")
                # Timers fire up to a millisecond late, so the first token's is set early and the rest is polled.
                await asyncio.sleep(ttft - 0.001)
                while loop.time() < began + ttft:
                    await asyncio.sleep(0)
                for number in range(count):
                    if number:
                        await asyncio.sleep(began + ttft + number * tpot - loop.time())
                    writer.write(token)
            writer.write(chunk("", "length", usage={"completion_tokens": count}) + framed("[DONE]") + b"0\r\n\r\n")
        writer.close()

    await (await asyncio.start_server(answer, "127.0.0.1", port, backlog=2048)).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs=2)
    parser.add_argument("--port", type=int)
    args, _ = parser.parse_known_args()
    ttft_ms, tpot_ms, slots = map(int, args.words[1].split(","))
    asyncio.run(serve(args.port, ttft_ms / 1000, tpot_ms / 1000, slots))
