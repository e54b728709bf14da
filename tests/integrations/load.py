"""Clients that mix bad and oversized requests among good ones, and check every answer."""

import http.client
import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
import numpy as np
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from tests.integrations.movies import tensors
from tests.integrations.servers import HOST, INFER, as_json, as_message

OVERSIZED = 5 * 2**20
BAD_EVERY, OVERSIZED_EVERY = 10, 200
TOLERANCE = 1e-5


class Http:
    """One connection, kept alive. Each method returns the status, and the scores if any."""

    OK, INVALID, UNKNOWN, TOO_LARGE = 200, 400, 404, 413

    def __init__(self, server):
        self._connection = http.client.HTTPConnection(HOST, server.http_port, timeout=60)
        self.close = self._connection.close

    @staticmethod
    def encoded(arrays):
        return json.dumps(as_json(arrays)).encode()

    def send(self, body, path=INFER):
        self._connection.request("POST", path, body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        answer = json.loads(response.read())
        return response.status, answer["outputs"][0]["data"] if response.status == self.OK else None

    def send_elsewhere(self, body, name, number):
        return self.send(body, f"/v2/models/{name}/infer" if number % 2 else f"/{name}")

    def send_oversized(self, body, number):
        padded = body + b" " * OVERSIZED
        return self.send(iter([padded]) if number % 2 else padded)  # an iterator is sent in chunks


class Grpc:
    OK, INVALID = grpc.StatusCode.OK, grpc.StatusCode.INVALID_ARGUMENT
    UNKNOWN, TOO_LARGE = grpc.StatusCode.NOT_FOUND, grpc.StatusCode.RESOURCE_EXHAUSTED
    encoded = staticmethod(as_message)

    def __init__(self, server):
        channel = grpc.insecure_channel(f"{HOST}:{server.grpc_port}")
        self._stub, self.close = GRPCInferenceServiceStub(channel), channel.close

    def send(self, message, **changes):
        if changes:
            message, original = type(message)(), message
            message.CopyFrom(original)
            message.MergeFrom(type(message)(**changes))
        try:
            response = self._stub.ModelInfer(message, timeout=60)
        except grpc.RpcError as error:
            return error.code(), None
        return self.OK, np.frombuffer(response.raw_output_contents[0], "float32")

    def send_elsewhere(self, message, name, number):
        return self.send(message, model_name=name)

    def send_oversized(self, message, number):
        return self.send(message, id=" " * OVERSIZED)


PROTOCOLS = {"http": Http, "grpc": Grpc}


@dataclass
class Tally:
    """`latencies` has the seconds of each good request; `wrong` describes each wrong answer."""

    latencies: list = field(default_factory=list)
    bad: int = 0
    oversized: int = 0
    wrong: list = field(default_factory=list)
    seconds: float = 0.0


def put_under_load(server, protocol, movies, rows, clients, *, requests=None, seconds=None, seed=0):
    """Have each client send so many requests, or go on for so long. Each waits for its answers."""
    kind, places = PROTOCOLS[protocol], range(0, len(movies.rows) - rows + 1, 3)
    asked = [tensors(movies.rows[place : place + rows]) for place in places]
    good = [
        (kind.encoded(arrays), movies.scores[place : place + rows])
        for arrays, place in zip(asked, places, strict=True)
    ]
    spoiled = [kind.encoded(arrays) for arrays in _spoiled(asked[0])]
    start = time.perf_counter()

    def work(first):
        client, tally = kind(server), Tally()
        # Each starts elsewhere in the cycle, so that short loads have the same mix as long ones.
        first_turn = random.Random(f"{seed} {first}").randrange(2 * OVERSIZED_EVERY)
        for turn in itertools.islice(itertools.count(first_turn), requests):
            if seconds and time.perf_counter() - start > seconds:
                break
            request, expected = good[(turn * clients + first) % len(good)]
            if turn % BAD_EVERY:
                _send_good(client, request, expected, tally)
            else:
                _send_bad(client, request, spoiled, turn, tally)
        client.close()
        return tally

    with ThreadPoolExecutor(clients) as pool:
        tallies = list(pool.map(work, range(clients)))
    return Tally(
        [each for tally in tallies for each in tally.latencies],
        sum(tally.bad for tally in tallies),
        sum(tally.oversized for tally in tallies),
        [each for tally in tallies for each in tally.wrong],
        time.perf_counter() - start,
    )


def _send_good(client, request, expected, tally):
    start = time.perf_counter()
    status, scores = client.send(request)
    tally.latencies.append(time.perf_counter() - start)
    is_whole = status == client.OK and len(scores) == len(expected)
    if not is_whole or not (np.abs(np.array(scores, float) - expected) < TOLERANCE).all():
        tally.wrong.append(f"{status}: {scores} instead of {expected}")


def _send_bad(client, request, spoiled, turn, tally):
    number = turn // BAD_EVERY
    if turn % OVERSIZED_EVERY == 0:
        tally.oversized += 1
        wanted, answer = client.TOO_LARGE, client.send_oversized(request, turn // OVERSIZED_EVERY)
    elif number % 3:
        wanted, answer = client.INVALID, client.send(spoiled[number % len(spoiled)])
    else:  # a name that has never been seen, which a server must not remember
        name = f"other-{time.time_ns()}"
        wanted, answer = client.UNKNOWN, client.send_elsewhere(request, name, number)
    tally.bad += 1
    if answer[0] != wanted:
        tally.wrong.append(f"{answer[0]} instead of {wanted}")


def _spoiled(arrays):
    yield {name: array for name, array in arrays.items() if name != "movieId"}
    yield arrays | {"surprise": arrays["userId"]}
    yield arrays | {"userId": arrays["userId"].astype("float32")}
    yield arrays | {"genres__offsets": arrays["genres__offsets"] + 1}
    yield arrays | {"userId": np.zeros(2, "int64"), "movieId": np.zeros(3, "int64")}
