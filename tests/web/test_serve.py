"""`czsl-stage serve`, through real sockets on the loopback address."""

import contextlib
import http.client
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import requests
from PIL import Image
from toys import COLOURS, FEW_STAGES, PATTERNS, ROOT, czsl, encoded, error_of, picture, read_table, write_table
from urllib3 import encode_multipart_formdata

import czsl as api
from pipeline.runtime.allowed import allowed_spaces
from stages.web.server import address_of, listen, make_server
from stages.web.serving.app import tagging_app
from stages.web.serving.limits import LARGEST_REQUESTS_AT_ONCE, MEGA, Limits

pytestmark = pytest.mark.slow
PHOTOS = {f"{x} {y}.png": encoded(picture(x, y, 9000)) for x, y in zip(COLOURS, PATTERNS, strict=True)}
PHOTO = next(iter(PHOTOS.values()))
BODY, CONTENT_TYPE = encode_multipart_formdata({"image": ("a.png", PHOTO)})
PATIENCE = 30  # for what should happen at once


def trained(table, backbone, **columns):
    small = {"models": {"facet": FEW_STAGES | {"poolings": ["mean"], "epochs": 2, "folds": 2}}}
    return api.train(table, extract={"backbone": str(backbone), "resize": 24, "crop": 24}, train=small, **columns)


@pytest.fixture(scope="module")
def model(shared, photos, backbone):
    def make(folder):
        rows = [(photos.parent / image, *labels) for image, *labels in read_table(photos).to_numpy()]
        table = write_table(folder / "labels.csv", [("image", "Colour", "Category"), *rows])
        trained(table, backbone).save(folder / "model")

    return shared("served", make) / "model"


@pytest.fixture
def tagger(model):
    return api.load(model, device="cpu")


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def serve(tagger):
    """Gives a function that starts a server with some limits, and returns its address."""
    with contextlib.ExitStack() as stack:

        def start(tagger=tagger, other_hosts=(), **limits):
            listener = listen()
            app = tagging_app(tagger, allowed_spaces(tagger.model, None), Limits(**limits))
            server, address = make_server(app, listener, other_hosts), address_of(listener)
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return address

        yield start


class Gate:
    """Holds the model up until it is opened, and notes the size of each batch."""

    def __init__(self, tagger):
        self.reached, self.opened, self.batches = threading.Event(), threading.Event(), []
        self._features, tagger.features = tagger.features, self

    def __call__(self, photos, *rest):
        self.batches.append(len(photos))
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return self._features(photos, *rest)


def post(address, photos=PHOTOS, **options):
    files = [("image", pair) for pair in photos.items()]
    return requests.post(f"{address}/predict", files=files, params=options, timeout=PATIENCE)


def begun(address, length=None, sent=b""):
    """Return a connection that has sent a request's headers and `sent`. Without a `length`, its body is chunked."""
    connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=PATIENCE)
    connection.putrequest("POST", "/predict")
    connection.putheader("Content-Type", CONTENT_TYPE)
    connection.putheader(*(("Content-Length", length) if length else ("Transfer-Encoding", "chunked")))
    connection.endheaders(sent)
    assert requests.get(f"{address}/health", timeout=PATIENCE).ok  # so the server has seen what came before
    return contextlib.closing(connection)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_answer_is_predicts_under_the_users_column_names(serve, tagger):
    results = post(serve(), top_k=3, unseen_share=0.9, details=True).json()["results"]
    assert [result["image"] for result in results] == list(PHOTOS)
    assert len({str(result["tags"]) for result in results}) > 3
    for result, photo in zip(results, PHOTOS.values(), strict=True):
        tags = tagger.predict(photo, top_k=3, unseen_share=0.9, details=True)
        assert result["unfamiliar"] == tags[0].unfamiliar
        assert result["probabilities"]["Colour"] == pytest.approx(tags[0].probabilities["Colour"], abs=1e-5)
        for answer, tag in zip([result, *result["alternatives"]], tags, strict=True):
            assert (answer["tags"], answer["seen"]) == ({"Colour": tag.state, "Category": tag.object}, tag.seen)
            scores = [answer["score"], answer["scores"]["Colour"], answer["scores"]["Category"]]
            assert scores == pytest.approx([tag.score, tag.state_score, tag.object_score], abs=1e-5)


def test_a_product_is_the_mean_of_its_familiar_photos(serve):
    chart = Image.fromarray((np.indices((24, 24)).sum(0) // 2 % 2 * 255).astype(np.uint8))
    address, photos = serve(), {"chart.png": encoded(chart), **PHOTOS}
    each = post(address, photos, details=True).json()["results"]
    familiar = [result for result in each if not result["unfamiliar"]]
    assert 1 < len(familiar) < len(each)
    (product,) = post(address, photos, details=True, product=True).json()["results"]
    assert product["images"] == [result["image"] for result in familiar]
    for label, probability in product["probabilities"]["Colour"].items():
        assert probability == pytest.approx(np.mean([x["probabilities"]["Colour"][label] for x in familiar]), abs=1e-5)


def test_a_precision_leaves_out_the_tags_under_their_threshold(serve, tagger):
    plain, thresholds = post(serve()).json()["results"], tagger.model.thresholds
    table = np.zeros_like(thresholds.table)
    table[:, 0, :, 0] = table[:, 1, :, 1] = np.inf  # one photo's colour, and the category of several
    tagger.model = replace(tagger.model, thresholds=replace(thresholds, table=table))
    address = serve()
    sure = post(address, precision=0.9).json()["results"]
    assert [result["tags"] for result in sure] == [result["tags"] | {"Colour": None} for result in plain]
    (product,) = post(address, {"a.png": PHOTO, "b.png": PHOTO}, precision=0.9, product=True).json()["results"]
    assert product["tags"] == plain[0]["tags"] | {"Category": None}
    tagger.model = replace(tagger.model, thresholds=None)
    refusal = post(serve(), precision=0.9)
    assert (refusal.status_code, "cannot promise a precision" in refusal.text) == (422, True)


def test_a_column_of_free_tags_gives_lists_and_no_object(serve, photos, backbone, tmp_path):
    rows = [(photos.parent / image, "; ".join(labels)) for image, *labels in read_table(photos).to_numpy()[::3]]
    tagger = trained(write_table(tmp_path / "tags.csv", [("image", "Tags"), *rows]), backbone, attributes=["Tags"])
    address = serve(tagger)
    served = [result["tags"] for result in post(address).json()["results"]]
    assert served == [{"Tags": tag.state.split("; ")} for tag in tagger.predict(PHOTOS.values())]
    assert max(len(tags["Tags"]) for tags in served) > 1
    assert list(requests.get(f"{address}/health").json()["attributes"]) == ["Tags"]


def test_requests_that_share_a_batch_keep_their_own_answers_and_failures(serve, tagger):
    address, odd = serve(), encoded(picture("red", "box", 1))
    expected, encode = [result["tags"] for result in post(address).json()["results"]], tagger.features
    tagger.features = lambda photos, *rest: 1 / 0 if odd in [x.content for x in photos] else encode(photos, *rest)
    gate, contents = Gate(tagger), [PHOTO, odd, b"text", *list(PHOTOS.values())[1:]]
    with contextlib.ExitStack() as stack:
        bodies = [BODY.replace(PHOTO, content) for content in contents]
        connections = [stack.enter_context(begun(address, len(body), body)) for body in bodies]
        gate.opened.set()
        answers = [(answer.status, json.load(answer)) for answer in (x.getresponse() for x in connections)]
    assert max(gate.batches) > 1
    assert [status for status, _ in answers] == [200, 500, 422, *[200] * 5]
    assert [answer["results"][0]["tags"] for status, answer in answers if status == 200] == expected


def test_bad_input_gets_a_4xx_with_its_cause(serve, photos):
    address, good = serve(images=2, megabytes=1, megapixels=1), {"files": {"image": ("a.png", PHOTO)}}
    large, multipart = encoded(Image.new("1", (1001, 1000))), {"Content-Type": CONTENT_TYPE}
    cases = [
        ({}, 415, "not multipart/form-data"),
        ({"json": {"image": "a.png"}}, 415, "curl -F image=@"),
        ({"files": {"image": (None, str(photos.parent / "images/000.png"))}}, 422, "opens no path or address"),
        ({"files": {"image": (str(photos.parent / "images/000.png"), b"")}}, 422, "000.png: an empty file"),
        ({"files": {"file": ("a.png", PHOTO)}}, 422, "'file' is unknown"),
        ({"files": [("image", ("a.png", PHOTO)), ("image", ("é.pdf", b"%PDF"))]}, 422, "é.pdf: not a readable JPEG"),
        ({"files": {"image": ("a.png", PHOTO[:200])}}, 422, "a.png: cut or damaged"),
        ({"files": {"image": ("large.png", large)}}, 413, "large.png: more than the limit of 1 megapixels"),
        ({"files": [("image", ("a.png", PHOTO))] * 3}, 413, "more than 2 fields"),
        ({"files": {"image": ("a.png", bytes(3 * MEGA))}}, 413, "over 1 MB"),
        ({"data": BODY[:-20], "headers": multipart}, 400, "ends before its last boundary"),
        ({"data": b"no form", "headers": multipart}, 400, "cannot be read"),
        ({"data": BODY, "headers": {"Content-Type": "multipart/form-data"}}, 400, "Missing boundary"),
        (good | {"params": {"top_k": 0}}, 422, "top_k: Input should be greater"),
        (good | {"params": {"precision": 95}}, 422, "precision: Input should be less than 1"),
        (good | {"params": {"precision": 0.9, "top_k": 2}}, 422, "Leave out top_k or precision"),
        (good | {"params": {"topk": 2}}, 422, "topk: Extra inputs"),
    ]
    for request, status, cause in cases:
        answer = requests.post(f"{address}/predict", **request, timeout=PATIENCE)
        assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
    at_the_limits = post(address, {"a.png": PHOTO, "b.png": encoded(Image.new("1", (1000, 1000)))})
    assert len(at_the_limits.json()["results"]) == 2


def test_a_body_over_the_limit_is_refused_before_it_ends(serve):
    address, start = serve(megabytes=1), BODY[:-50] + bytes(MEGA)
    with begun(address, MEGA + 1) as stated, begun(address, None, b"%x\r\n%b\r\n" % (len(start), start)) as chunked:
        assert (stated.getresponse().status, chunked.getresponse().status) == (413, 413)
    assert requests.post(f"{address}/predict", iter([BODY[:99], BODY[99:]]), headers={"Content-Type": CONTENT_TYPE}).ok


def test_a_busy_server_refuses_before_the_body_and_still_reports_its_health(serve, tagger):
    gate, address = Gate(tagger), serve(requests=2)
    with begun(address, len(BODY), BODY) as first, begun(address, len(BODY), BODY) as second:
        with begun(address, len(BODY)) as third:
            refusal = third.getresponse()
            assert (refusal.status, refusal.getheader("Retry-After")) == (503, "1")
        with begun(address, 5 * MEGA, bytes(5 * MEGA)) as eager:  # it reads nothing until it has sent everything
            assert eager.getresponse().status == 503
        health = requests.get(f"{address}/health", timeout=PATIENCE).json()
        assert (health["status"], health["attributes"]["Colour"]) == ("ok", sorted(COLOURS))
        gate.opened.set()
        assert (first.getresponse().status, second.getresponse().status) == (200, 200)
    assert post(address).ok


def test_a_few_large_requests_fill_the_server_until_their_clients_leave(serve):
    address = serve(megabytes=1, patience=2 * PATIENCE)
    with contextlib.ExitStack() as stack:
        for _ in range(LARGEST_REQUESTS_AT_ONCE):
            stack.enter_context(begun(address, MEGA))
        assert post(address).status_code == 503
    eventually(lambda: post(address).ok)


@pytest.mark.parametrize("trickles", [False, True])
def test_a_slow_client_loses_its_place(serve, trickles):
    address = serve(requests=1, patience=0.5)
    with begun(address, MEGA, BODY[:-50]) as slow:
        eventually(lambda: slow.send(b"x" if trickles else b"") or post(address).ok)
        assert slow.getresponse().status == 408


def test_the_photos_of_a_client_that_left_are_not_encoded(serve, tagger, caplog):
    gate, address = Gate(tagger), serve(requests=1)
    body = BODY[: BODY.rindex(b"\r\n--") + 2] * 19 + BODY
    with begun(address, len(body), body):
        assert gate.reached.wait(PATIENCE)
    eventually(lambda: requests.post(f"{address}/predict").status_code == 415)
    gate.opened.set()
    assert post(address, {"a.png": PHOTO}).ok
    assert sum(gate.batches) <= 5
    assert caplog.text == ""


def test_on_the_loopback_address_only_this_machines_names_and_pages_are_answered(serve):
    address = serve(other_hosts=["Tags.Shop.example"])
    statuses = {
        ("Host", "localhost:1"): 200,
        ("Host", "[::1]:1"): 200,
        ("Host", "tags.shop.example"): 200,
        ("Origin", address): 200,
        ("Origin", "https://tags.shop.example"): 200,
        ("Host", "localhost.other.example"): 403,
        ("Host", "["): 403,
        ("Origin", "https://other.example"): 403,
        ("Origin", "null"): 403,
    }
    assert {x: requests.get(f"{address}/health", headers=dict([x])).status_code for x in statuses} == statuses


def test_the_docs_describe_the_upload_and_load_nothing(serve):
    address = serve(images=7)
    operation = requests.get(f"{address}/openapi.json").json()["paths"]["/predict"]["post"]
    assert operation["requestBody"]["content"]["multipart/form-data"]["schema"]["required"] == ["image"]
    page, manual = requests.get(address).text, (ROOT / "docs/deploying.md").read_text(encoding="utf-8")
    assert "7 photos" in page
    assert not re.search(r"<script|<link|src=|//", page)
    for option in operation["parameters"]:
        assert f"<code>{option['name']}</code>" in page
        assert f"`{option['name']}" in manual


def test_a_busy_port_is_named(model):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"Port {port} is in use" in error_of("serve", "--from", model, "--port", port)


def test_the_command_serves_without_torch_and_ends_quietly(model, tmp_path):
    allowed = write_table(tmp_path / "allowed.csv", [("state", "object"), ("teal", "box"), ("pink", "top")])
    (photo := tmp_path / "a.png").write_bytes(PHOTO)
    flags = ["--from", model, "--allowed", allowed, "--device", "cpu"]
    program = "import sys; sys.modules['torch'] = None; from stages.cli import main; main()"
    command = [sys.executable, "-c", program, "serve", *flags, "--port", "0", "--max-images", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=ROOT) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            one, many = post(address, {"a.png": PHOTO}), post(address)
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.communicate(timeout=PATIENCE), server.returncode) == (("", ""), 0)
    (result,), row = one.json()["results"], read_table(czsl("predict", *flags, photo).stdout).iloc[0]
    assert (*result["tags"].values(), result["score"]) == (*row.iloc[2:4], pytest.approx(row["score"], abs=1e-5))
    assert many.status_code == 413
