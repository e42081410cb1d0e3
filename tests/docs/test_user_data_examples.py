"""The examples of docs/own-data.md and docs/images.md, run in order."""

import re

FAST_RUN_OPTIONS = "--seed 0 --defense none --attack knockoff --verifier '' --monitor ''"


def test_own_data_examples_print_leaderboard_with_accurate_victim(run_examples):
    outputs = list(run_examples("own-data.md", FAST_RUN_OPTIONS))
    assert len(outputs) == 2
    for output in outputs:
        assert float(re.search(r"Victim accuracy ([\d.]+)", output)[1]) > 0.9
        assert "knockoff" in output


def test_images_example_prints_leaderboard_with_accurate_victim(run_examples):
    (output,) = run_examples("images.md", FAST_RUN_OPTIONS)
    assert float(re.search(r"Victim accuracy ([\d.]+)", output)[1]) > 0.9
    assert "knockoff" in output
