#!/bin/sh
# A program is killed for memory twice, and its handler once. The log remembers it all.
set -eu
unset LIFECYCLE_STORE LIFECYCLE_WORK
examples=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d "${TMPDIR:-/tmp}/lifecycle-demo.XXXXXX")"
cp "$examples/count_kmers.py" .

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show lifecycle submit --job kmers --memory 64MiB --output kmers.txt -- python3 count_kmers.py kmers.txt

printf '\n$ lifecycle handler &\n'
lifecycle handler --until-idle &
handler=$!
until grep -qs counting lifecycle.db.work/kmers-*/2/stderr; do
    kill -0 "$handler"
    sleep 0.05
done
printf '\nAttempt 2 has started, and now its handler dies.\n'
show kill -KILL "$handler"
wait "$handler" 2>/dev/null || true

show lifecycle handler --until-idle
show cat kmers.txt
show lifecycle replay lifecycle.db kmers
printf '\nThe store and the attempts'\'' files are in %s\n' "$PWD"
