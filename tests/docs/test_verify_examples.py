"""The examples of docs/verify.md, run in order."""

import json
import re


def test_verify_examples_claim_copying_only_with_controls(run_examples):
    text, report = run_examples("verify.md")
    assert re.search(r"copy.npy.*\n  Likely a copy(.|\n)*rival.npy.*\n  Not accused", text)
    pool_result = json.loads(report)
    assert pool_result["calibration"] == "pool"
    assert pool_result["suspects"][0]["verdict"].startswith("Closer to the owner's model")
