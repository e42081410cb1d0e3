#!/usr/bin/env bash
# Runs the CUDA tests and the GPU benchmarks: benchmarks/gpu.sh DATA_DIR [OUT_DIR]
# Requires the extras `test` and `peers`. It ends within 8 minutes: each step has a timeout, and
# the steps are in order of importance. OUT_DIR gets a log for each step, and summary.txt.
set -uo pipefail
[[ -d ${1:-} ]] || { echo "DATA_DIR must be a directory, got '${1:-}'." >&2; exit 2; }
ARENA_DATA=$(realpath "$1") ARENA_STORE=$(mktemp -d)
export ARENA_DATA ARENA_STORE
trap 'rm -rf "$ARENA_STORE"' EXIT
output_directory=$(realpath -m "${2:-gpu-results}")
summary_file=$output_directory/summary.txt
mkdir -p "$output_directory" || exit 2
cd "$(dirname "$0")/.." || exit 2
python -c 'import torch; print(torch.__version__, torch.cuda.get_device_name())' >"$summary_file" || exit 2

deadline_seconds=475
exit_status=0
# run_step NAME TIMEOUT_SECONDS COMMAND...
run_step() {
    local name=$1 start=$SECONDS remaining=$((deadline_seconds - SECONDS)) status=skipped
    if ((remaining > 0)); then
        echo "== $name: ${*:3}"
        timeout --kill-after=3 $(($2 < remaining ? $2 : remaining)) "${@:3}" 2>&1 |
            tee "$output_directory/$name.log"
        status=$?
    fi
    [[ $status == 0 ]] || exit_status=1
    echo "$name: status $status (124 is a timeout), $((SECONDS - start)) s" >>"$summary_file"
}
# run_tournament PRESET TIMEOUT_SECONDS TOML_LINE...
run_tournament() {
    run_step "$1" "$2" python benchmarks/small_tournament.py "$1" cuda "$output_directory/$1" "${@:3}"
}
few_components=('defenses = ["none", "credit"]' 'attacks = ["distill"]' 'verifiers = ["credit"]' 'monitors = []')

run_step victim 45 python benchmarks/backbone_accuracy.py "$ARENA_DATA" airbench 'airbench epochs=16' \
    --device cuda:0 --seeds 2 --task 'cifar10[owner=47500,verify=2000]'
run_step tests 180 pytest -v -m cuda -n 4
run_tournament cifar10-large 90 "${few_components[@]}"
run_tournament proteins 45 "${few_components[@]}"
run_tournament stsb 45 "${few_components[@]}"
run_step peers 130 python benchmarks/speed.py "$ARENA_DATA" equal
run_tournament boolean 35 'tasks = ["boolean[bits=128]"]'
cat "$summary_file"
exit $exit_status
