#!/bin/sh
# Queues 30 samples through two arrays and a merge, in the current directory.
# Any arguments go to each submit: give --slurm for a cluster. Then:
#   lifecycle handler --until-idle &
#   lifecycle wait merge && cat merged.tsv
set -eu
here=$(cd "$(dirname "$0")" && pwd)
test -d samples || python3 "$here/make_samples.py" 30
mkdir -p trimmed counts

lifecycle submit "$@" --job trim --array 1-30%6 --memory 48MiB --walltime 5min \
    --input samples/%a.txt --output trimmed/%a.txt -- sh "$here/trim.sh"
lifecycle submit "$@" --job count --array 1-30 --after-each trim --memory 48MiB --walltime 5min \
    --output counts/%a.tsv -- python3 "$here/count.py"
lifecycle submit "$@" --job merge --after count --memory 48MiB --walltime 5min \
    --output merged.tsv -- sh -c 'sort -n counts/*.tsv >merged.tsv'
