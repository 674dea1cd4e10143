"""The example service under load: two workers that follow a trainer's file, all on loopback.

python -m benchmarks.service [SECONDS]

This process makes the load. It shares the machine's cores with the three servers.
"""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.timing import print_header, print_row

EXAMPLES = Path(__file__).parent.parent / "examples"
LABEL_SECONDS = 1.0  # after its row
RATES = {f"ad{k}": k / 100 for k in range(20)}


@contextmanager
def server(app, env, workers=1):
    """Yield the port of an app of the example, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Given a descriptor, uvicorn leaves Nagle's algorithm on, which delays each answer 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, fd = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", "uvicorn", f"service:{app}", "--app-dir", EXAMPLES]
        command += ["--fd", str(fd), "--workers", str(workers), "--log-level", "warning"]
        process = subprocess.Popen(command, env=os.environ | env, pass_fds=[fd])
    try:
        httpx.get(f"http://127.0.0.1:{port}/docs", timeout=60, trust_env=False)
        yield port
    finally:
        process.terminate()
        process.wait(60)


def scraped(port):
    """Return the trainer's metrics, by name and then the values of any labels."""
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", timeout=60, trust_env=False).text
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {" ".join([each.name, *each.labels.values()]): each.value for each in samples}


async def post(connection, path, body):
    """Return whether the answer was 200. A client library would take more time than the server."""
    reader, writer = connection
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    writer.write(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
    answer = (await reader.readuntil(b"\r\n\r\n")).lower()
    await reader.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))
    return answer.startswith(b"http/1.1 200")


async def load(workers, trainer, n_clients, seconds, model):
    """Each client asks again as soon as it has its answer. A broken connection ends the run."""
    latencies, failures, clicks, versions = [], [], deque(), set()
    end, draw = time.monotonic() + seconds, random.Random(0)

    async def predict(client):
        connection = await asyncio.open_connection("127.0.0.1", workers)
        while (start := time.monotonic()) < end:
            ad, id = draw.choice(list(RATES)), f"{n_clients}-{client}-{len(latencies)}"
            features = {"ad": ad, **{f"x{k}": round(draw.random(), 3) for k in range(9)}}
            failures.append(
                not await post(connection, "/predict", {"id": id, "features": features})
            )
            latencies.append(time.monotonic() - start)
            if draw.random() < RATES[ad]:
                clicks.append((start + LABEL_SECONDS, id))
        connection[1].close()

    async def label():
        connection = await asyncio.open_connection("127.0.0.1", trainer)
        while time.monotonic() < end:
            versions.add(os.stat(model).st_mtime_ns)
            if clicks and clicks[0][0] < time.monotonic():
                body = {"id": clicks.popleft()[1], "label": 1}
                failures.append(not await post(connection, "/label", body))
            else:
                await asyncio.sleep(0.02)
        connection[1].close()

    await asyncio.gather(label(), *map(predict, range(n_clients)))
    return np.array(latencies), sum(failures), len(versions) - 1


def main():
    seconds = float(sys.argv[1]) if sys.argv[1:] else 15
    with ExitStack() as stack:
        model = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.sl")
        env = {"MODEL": str(model), "CHECKPOINT_SECONDS": "1"}
        trainer = stack.enter_context(
            server("app", env | {"LABEL_WAIT": "3s", "DEFAULT_LABEL": "0"})
        )
        env["TRAINER"] = f"http://127.0.0.1:{trainer}"
        titles = "Clients", "Requests a second", "Median, ms", "99th percentile, ms", "New models"
        print_header(*titles, "Failed")
        n_requests = 0
        with server("worker", env, workers=2) as workers:
            time.sleep(1)  # for the second worker to start
            for n_clients in 2, 16:
                run = load(workers, trainer, n_clients, seconds, model)
                latencies, n_failed, n_models = asyncio.run(run)
                times = (f"{ms:.1f}" for ms in 1000 * np.percentile(latencies, [50, 99]))
                print_row(n_clients, f"{len(latencies) / seconds:,.0f}", *times, n_models, n_failed)
                n_requests += len(latencies)
        found = scraped(trainer)
        print_header("Requests", "Rows that the trainer got", "Labels matched", "Labels unknown")
        names = "rows_total", "late_labels_total matched", "late_labels_total unknown"
        print_row(f"{n_requests:,}", *(f"{found[f'streamlearn_{name}']:,.0f}" for name in names))


if __name__ == "__main__":
    main()
