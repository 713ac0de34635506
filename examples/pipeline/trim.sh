# Cuts the adapter off each read of one sample, and fails if the sample is damaged.
set -eu
sample=samples/$LIFECYCLE_ARRAY_INDEX.txt
if grep -q '[^ACGT]' "$sample"; then
    echo "$sample is damaged" >&2
    exit 1
fi
cut -c 11- "$sample" >"trimmed/$LIFECYCLE_ARRAY_INDEX.txt"
