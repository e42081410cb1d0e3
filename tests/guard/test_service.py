"""A guard behind HTTP: a thief steals from it, and another process accuses the copy."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import torch

import arena
from arena_plugins.attacks.knockoff import Knockoff

SUSPECTS = """
import torch
from arena_plugins.backbones.mlp import Mlp
from arena_plugins.modalities.images import Images

def load_model(name):
    model = Mlp().build(Images(10, 1, 8, 8), torch.zeros(1, 1, 8, 8))
    model.load_state_dict(torch.load(name + ".pt"))
    return lambda images: model.answer(torch.tensor(images)).label.tolist()

copy, twin = load_model("copy"), load_model("twin")
"""


@pytest.fixture(scope="module")
def guard(export_guard):
    spec = {"tasks": ["digits"], "victims": ["mlp"], "defenses": ["keyed-logits[cost=0.05]"]}
    spec |= {"attacks": [], "verifiers": ["keyed-logits"], "monitors": [], "seeds": [0]}
    null = {"held_out": 1, "twins": 0, "decoys": 0}
    results = arena.run(spec, null=null, training={"epochs": 5}, workers=0, device="cpu")
    options = {"defense": spec["defenses"][0], "verifier": "keyed-logits", "alpha": 0.01}
    directory = export_guard(results, **options)
    return arena.Guard.load(directory), directory


@pytest.fixture
def send_request(guard):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            images = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = guard[0].answer(images, client_id=self.headers["Account"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer.probs.tolist()).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def post_images(images, account):
            url, body = f"http://127.0.0.1:{server.server_port}", json.dumps(images.tolist())
            request = Request(url, body.encode(), {"Account": account})
            with build_opener(ProxyHandler({})).open(request) as response:
                return arena.Answer(probs=torch.tensor(json.load(response)))

        yield post_images
        server.shutdown()


def test_copy_stolen_over_http_is_accused_by_a_new_process_and_a_twin_is_not(
    guard, send_request, digits, trainer, rng, tmp_path
):
    pool = digits.public.inputs
    oracle = arena.Oracle(
        lambda images: send_request(images, "thief"), digits.modality, Knockoff.access, len(pool)
    )
    thief = arena.Thief(
        modality=digits.modality,
        pool=pool,
        draw=lambda count: digits.draw(count, rng),
        trainer=trainer.but(seed=1),
        rng=rng,
        labelled=digits.public[:0],
    )
    torch.save(Knockoff().steal(oracle, thief).state_dict(), tmp_path / "copy.pt")
    torch.save(trainer.but(epochs=5).train(digits.owner).state_dict(), tmp_path / "twin.pt")
    (tmp_path / "suspects.py").write_text(SUSPECTS)
    guard[0].save_log("thief", tmp_path / "thief.log")

    arguments = ["--guard", guard[1], "--log", "thief.log", "--json"]
    arguments += ["--suspect", "suspects.py:copy", "suspects.py:twin"]
    output = subprocess.check_output(
        [sys.executable, "-m", "arena", "verify", *arguments],
        cwd=tmp_path,
        env=os.environ | {"ARENA_STORE": str(tmp_path / "store"), "ARENA_DATA": "missing"},
    )
    verdicts = json.loads(output)
    assert verdicts["calibration"] == "keys" and len(verdicts["controls"]) == 999
    assert [row["accused"] for row in verdicts["suspects"]] == [True, False]
    assert not (tmp_path / "store").exists()


def test_concurrent_clients_get_their_own_answers_and_logs(guard, send_request, digits, tmp_path):
    batches = digits.test.inputs[:160].split(5)
    expected = [guard[0].answer(batch).probs for batch in batches]
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(send_request, batches, ["even", "odd"] * 16)
    torch.testing.assert_close([answer.probs for answer in answers], expected)
    queries = guard[0].write_queries(tmp_path / "queries", client_id="odd")
    rows = set(digits.modality.rows(torch.from_numpy(queries)))
    assert rows >= set(digits.modality.rows(torch.cat(batches[1::2])))
    assert rows.isdisjoint(digits.modality.rows(torch.cat(batches[::2])))
