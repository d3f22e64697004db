import gc
import json
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from bench import serving as benchmark
from kcvqg import KcvqgError, Request, Triplet
from kcvqg.cli import app
from kcvqg.errors import DeviceError
from kcvqg.records import json_fields
from kcvqg.server.access import Access
from kcvqg.server.admission import MIB
from kcvqg.wording import Decoder
from kcvqg_export import SAMPLE_PHOTO
from serving import PATIENCE, TOKEN, Client, encoded, held_back, reply, serving, until


@pytest.fixture(scope="module")
def client(generator):
    with serving(generator) as client:
        yield client


@pytest.fixture(scope="module")
def photos(frames):
    return [encoded(frame) for frame in frames]


@pytest.fixture
def batches(monkeypatch):
    """The topics of each batch that reaches the decoder. Three of them fail there."""
    seen, questions = [], Decoder.each_question
    errors = {"late": KcvqgError, "bug": RuntimeError, "device": DeviceError}

    def watched(self, orders, focus):
        seen.append([order.brief.topic for order in orders])
        for topic in errors.keys() & seen[-1]:
            raise errors[topic](f"a {topic} failure")
        return questions(self, orders, focus)

    monkeypatch.setattr(Decoder, "each_question", watched)
    return seen


def asks(photos, topics):
    return [("/ask", photo, {"topic": topic}) for photo, topic in zip(photos, topics, strict=False)]


def test_ask_and_suggest_give_the_generators_questions(client, generator, photos):
    untimed, query = {"timings": None}, {"topic": "café art", "type": "why", "answer": "fur & claws"}
    found = [
        client.post("/ask", photos[0], **query).body,
        *client.post("/suggest", photos[1], count=2, **query).body,
    ]
    expected = [generator.ask(photos[0], **query), *generator.suggest(photos[1], count=2, **query)]
    assert [each | untimed for each in found] == [json_fields(each) | untimed for each in expected]


def test_parse_gives_a_triplet(client, photos, monkeypatch):
    # A random decoder writes no triplet.
    assert "no triplet" in client.post("/parse", photos[0], question="Why?").body["detail"]
    monkeypatch.setattr(Decoder, "triplet", lambda self, objects, text, focus: Triplet("tray", "IsA", text))
    found = client.post("/parse", photos[0], question="what is it").body
    assert found == {"head": "tray", "relation": "IsA", "tail": "What is it?"}


@pytest.mark.parametrize(
    ("path", "query", "cause"),
    [
        ("/ask", {}, "topic: Field required"),
        ("/ask", {"topic": " "}, "topic is empty"),
        ("/ask", {"topic": "a b " * 20}, "16 tokens"),
        ("/ask", {"topic": "café".encode("latin-1")}, "UTF-8"),
        ("/ask", {"topic": "art", "image": SAMPLE_PHOTO}, "image: Extra"),
        ("/suggest", {"topic": "art", "count": 11}, "count"),
        ("/parse", {}, "question: Field required"),
    ],
)
def test_a_bad_parameter_is_named(client, photos, path, query, cause):
    status, body, _ = client.post(path, photos[0], **query)
    assert status == 422 and cause in body["detail"]


def test_only_an_images_bytes_are_taken(client, photos):
    for body in (str(SAMPLE_PHOTO), SAMPLE_PHOTO.as_uri(), f"{client.url}/icon.svg", photos[0][:100], b""):
        status, problem, _ = client.post("/ask", body, topic="art")
        assert status == 422 and "image" in problem["detail"]
    for kind in ("multipart/form-data; boundary=x", "application/json"):
        status, problem, _ = client.post("/ask", photos[0], {"Content-Type": kind}, topic="art")
        assert status == 415 and "--data-binary" in problem["detail"]


@settings(max_examples=15)
@given(topic=st.text(max_size=20), answer=st.binary(max_size=6), end=st.none() | st.integers(0, 300))
def test_any_input_gets_a_question_or_a_cause(client, photos, topic, answer, end):
    status, body, _ = client.post("/ask", photos[0][:end], topic=topic, answer=answer)
    assert body[{200: "text", 422: "detail"}[status]]


def test_waiting_requests_go_as_one_batch(client, generator, photos, batches, monkeypatch):
    topics = ["art", "food", "sport", "music"]
    with held_back(generator, monkeypatch):
        connections = client.enqueue(asks(photos, topics))
        assert client.get("/health").body == {"status": "ok", "device": "cpu"}
    texts = [reply(each).body["text"] for each in connections]
    assert batches == [topics]
    assert texts == [generator.ask(*each).text for each in zip(photos, topics, strict=False)]


def test_one_clients_failure_is_nobody_elses(client, generator, photos, batches, monkeypatch):
    statuses = {"art": 200, "late": 422, "food": 200, "?": 422, "sport": 200, "music": 200}
    requests = asks(photos, statuses)
    requests += [("/suggest", b"junk", {"topic": "art"}), ("/ask", b"junk", {"topic": "art"}), requests[0]]
    with held_back(generator, monkeypatch):
        connections = client.enqueue(requests)
    replies = list(map(reply, connections))
    assert [each.status for each in replies] == [*statuses.values(), 422, 422, 200]
    assert replies[1].body == {"detail": "a late failure"}
    for (status, body, _), (_, photo, query) in zip(replies, requests, strict=True):
        assert status != 200 or body["text"] == generator.ask(photo, **query).text


def test_a_fault_answers_its_whole_batch_and_no_other(client, generator, photos, batches, monkeypatch):
    with held_back(generator, monkeypatch):
        connections = client.enqueue(asks(photos, ["bug", *["art"] * 8]))
    replies = list(map(reply, connections))
    assert [each.status for each in replies] == [500] * 8 + [200] and "a bug" not in replies[0].body["detail"]


def test_32_clients_each_get_their_own_question(client, generator, photos):
    requests = [Request(photos[index % 11], f"art {index}") for index in range(32)]
    with ThreadPoolExecutor(32) as pool:
        found = list(pool.map(lambda each: client.post("/ask", each.image, topic=each.topic).body, requests))
    assert [(each["text"], each["attention"]) for each in found] == [
        (each.text, each.attention.tolist()) for each in generator.ask_many(requests)
    ]


def test_a_failed_device_shows_in_health_until_it_works_again(client, photos, batches):
    for topic, expected in (("bug", (500, 200)), ("device", (500, 503)), ("art", (200, 200))):
        assert (client.post("/ask", photos[0], topic=topic).status, client.get("/health").status) == expected


def test_a_full_queue_refuses_before_the_body_is_sent(generator, photos, monkeypatch):
    with serving(generator, queue=2) as client:
        with held_back(generator, monkeypatch):
            connections = client.enqueue(asks(photos, ["art", "food"]))
            status, _, headers = client.post("/ask", None, {"Content-Length": "1000"}, topic="art")
            assert (status, headers["Retry-After"]) == (503, "1")
        assert [reply(each).status for each in connections] == [200, 200]
        assert client.post("/ask", photos[0], topic="art").status == 200


def test_no_work_is_done_for_a_client_that_left(generator, photos, batches, monkeypatch):
    with serving(generator) as client:
        with held_back(generator, monkeypatch):
            staying, gone = client.enqueue(asks(photos, ["food", "art"]))
            gone.close()
            client.send("/ask", b"half", {"Content-Length": "1000"}, topic="sport").close()
            client.await_metric('kcvqg_requests_total{route="/ask",status="499"} 1.0')
        assert reply(staying).status == 200 and batches == [["food"]]
        client.await_metric("kcvqg_queue 0.0")


def test_an_oversized_upload_is_refused_without_waiting_for_its_end(client, photos):
    assert client.post("/ask", photos[0].ljust(MIB, b"\0"), topic="art").status == 200
    assert client.post("/ask", None, {"Content-Length": str(MIB + 1)}, topic="art").status == 413
    unfinished = b"%x\r\n%b\r\n" % (MIB + 1, bytes(MIB + 1))
    status, body, _ = client.post("/ask", unfinished, {"Transfer-Encoding": "chunked"}, topic="art")
    assert status == 413 and "1 MiB" in body["detail"]


def test_a_client_that_sends_everything_before_it_reads_sees_the_refusal(client):
    assert client.post("/ask", bytes(32 * MIB), {"Connection": "close"}, topic="art").status == 413


def test_a_stalled_upload_gives_up_its_place(client, monkeypatch):
    monkeypatch.setattr("kcvqg.server.admission.UPLOAD_SECONDS", 0.05)
    assert client.post("/ask", b"half", {"Content-Length": "1000"}, topic="art").status == 408
    client.await_metric("kcvqg_queue 0.0")


@pytest.mark.parametrize("path", ["/ask", "/suggest"])
def test_no_photo_stays_in_memory(client, photos, batches, path):
    photo = photos[0].ljust(MIB, b"\0")
    requests = [(photo, "art"), (photo, "?"), (photo, "late"), (bytes(MIB), "art"), (bytes(2 * MIB), "art")]
    gc.disable()
    tracemalloc.start()
    try:
        statuses = [client.post(path, iter([body]), topic=topic).status for body, topic in requests]
        assert statuses == [200, 422, 422, 422, 413]
        until(lambda: all(trace.size < MIB for trace in tracemalloc.take_snapshot().traces))
    finally:
        tracemalloc.stop()
        gc.enable()


def test_metrics_count_requests_and_hold_no_users_text(generator, photos):
    with serving(generator) as client:
        client.post("/ask", photos[0], topic="secret")
        client.post("/ask", b"secret", topic="secret")
        client.get("/secret")
        text = client.get("/metrics").body
    assert "secret" not in text
    assert {
        'kcvqg_requests_total{route="/ask",status="200"} 1.0',
        'kcvqg_requests_total{route="/ask",status="422"} 1.0',
        'kcvqg_requests_total{route="other",status="404"} 1.0',
        'kcvqg_request_seconds_count{route="/ask"} 1.0',
    } <= set(text.splitlines())


def test_openapi_describes_the_routes_and_no_page_loads_outside_assets(client, photos):
    spec = client.get("/openapi.json").body
    assert list(spec["paths"]) == ["/ask", "/suggest", "/parse", "/health", "/metrics"]
    ask = spec["paths"]["/ask"]["post"]
    assert [each["name"] for each in ask["parameters"]] == ["topic", "type", "answer"]
    assert list(ask["requestBody"]["content"]) == ["application/octet-stream"]
    fields = spec["components"]["schemas"]["Question"]["required"]
    assert fields == list(client.post("/ask", photos[0], topic="art").body)
    assert client.get("/docs").status == client.get("/redoc").status == 404
    assert client.get("/").headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_foreign_hosts_and_origins_are_refused(client, photos):
    for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:8000"):
        assert client.get("/", {"Host": host}).status == 200
    for host in ("other.example", "localhost.other.example", "other.example@localhost", "192.0.2.1", ""):
        assert client.get("/", {"Host": host}).status == 403
    assert client.post("/ask", photos[0], {"Origin": client.url}, topic="art").status == 200
    for origin in ("http://other.example", "null", "http://127.0.0.1:1", f"{client.url}.other.example"):
        assert client.post("/ask", photos[0], {"Origin": origin}, topic="art").status == 403


def test_an_allowed_origin_may_call_an_allowed_host(generator, photos):
    with serving(generator, token=TOKEN, hosts=["Kiosk.example"], origins=["http://App.example/"]) as client:
        headers = {"Host": "kiosk.example:443", "Origin": "http://app.example"}
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        preflight = Client(client.address).post("/ask", None, headers | asking, "OPTIONS")
        for status, _, sent in (preflight, client.post("/ask", photos[0], headers, topic="art")):
            assert (status, sent["Access-Control-Allow-Origin"]) == (200, "http://app.example")


def test_a_server_on_every_address_answers_to_the_one_that_was_called():
    access = Access("0.0.0.0", TOKEN)
    assert access.knows_host("192.0.2.1:8000", "192.0.2.1") and access.knows_host("[fd00::1]", "fd00::1")
    assert not access.knows_host("192.0.2.2:8000", "192.0.2.1")


def test_the_token_guards_the_work_and_the_metrics(generator, photos):
    with serving(generator, token=TOKEN) as client:
        assert client.post("/ask", photos[0], topic="art").status == client.get("/metrics").status == 200
        for token in (None, TOKEN[:-1], TOKEN + "x", "é" * 20):
            other = Client(client.address, token)
            statuses = [other.post(path, photos[0]).status for path in ("/ask", "/suggest", "/parse")]
            assert [*statuses, other.get("/metrics").status] == [401] * 4
        assert {other.get(path).status for path in ("/", "/health", "/openapi.json")} == {200}


@pytest.fixture
def refusal(monkeypatch):
    """The line with which `kcvqg serve` stops."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*options, token=None):
        done = CliRunner().invoke(app, ["serve", *map(str, options)], env={"KCVQG_TOKEN": token})
        assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        return done.stderr

    return run


def test_unsafe_or_wrong_options_are_refused_before_a_socket_is_opened(refusal, monkeypatch, tmp_path):
    monkeypatch.delattr("socket.create_server")
    for host in ("0.0.0.0", "::", "192.0.2.1"):
        assert "needs a token" in refusal("--host", host)
    assert "needs a token" in refusal("--allow-host", "kiosk.example")
    for token in ("", "short", "with a space in the middle"):
        assert "16 or more" in refusal("--host", "0.0.0.0", token=token)
    assert "missing" in refusal("--token-file", tmp_path / "missing")
    assert "IP address" in refusal("--host", "kiosk.example", token=TOKEN)
    assert "--allow-host is" in refusal("--allow-host", "*", token=TOKEN)
    assert "--allow-origin is" in refusal("--allow-origin", "*")
    monkeypatch.setitem(sys.modules, "kcvqg.server.app", None)
    assert "`serve` extra" in refusal()


def test_a_port_in_use_is_named(refusal, client):
    port = client.address.split(":")[1]
    assert f"port {port} (Address already in use)" in refusal("--port", port)


def test_sigterm_lets_requests_finish(bundle, generator, photos, tmp_path):
    (token_file := tmp_path / "token.txt").write_text(f"{TOKEN}\r\n", "utf-8-sig")
    options = ("--bundle", bundle, "--token-file", token_file)
    with benchmark.server_process(*options, stderr=subprocess.PIPE) as (process, address):
        client, length = Client(address, TOKEN), {"Content-Length": str(len(photos[0]))}
        assert Client(address).get("/metrics").status == 401
        connections = [client.send("/ask", photos[0][:-1], length, topic="art") for _ in range(12)]
        client.await_metric("kcvqg_queue 12.0")
        idle = client.send("/health", method="GET")
        idle.getresponse().read()
        process.terminate()
        assert idle.sock.recv(1) == b""  # it has begun to shut down
        for connection in connections:
            connection.send(photos[0][-1:])
        assert {reply(each).body["text"] for each in connections} == {generator.ask(photos[0], "art").text}
        assert (*process.communicate(timeout=PATIENCE), process.returncode) == ("", "", 0)


def test_the_benchmark_compares_the_server_with_the_library(bundle):
    options = ["--bundle", str(bundle), "--requests", "3", "--clients", "2", "--json"]
    rows = json.loads(CliRunner().invoke(benchmark.app, options, catch_exceptions=False).stdout)["rows"]
    assert [(row["against"], row["requests"], row["lost"], row["different"]) for row in rows] == [
        *[("ask_many", 6, 0, 0)] * 2,
        *[("ask", 3, 0, 0)] * 2,
    ]
    counted = benchmark.compare(lambda _: ["a", "b", "c"], lambda _: ["a", None, "d"], [range(3)])
    assert (counted["lost"], counted["different"]) == (1, 1)
