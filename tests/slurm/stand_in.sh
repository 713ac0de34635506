#!/bin/bash
# Stands in for each of Slurm's commands: notes the call, and answers from files beside itself.
here=${0%/*} name=${0##*/}
echo "$name" >>"$here/calls"
printf '%s\0' "$@" >"$here/$name.arguments"
env -0 >"$here/$name.environ"
if [ "$name" = sbatch ]; then
    for word; do
        case $word in
        --export-file=*) cat <&"${word#*=}" >"$here/exported" ;;
        /*) cp "$word" "$here/script"; echo -n "$word" >"$here/command" ;;
        esac
    done
    # A test may refuse some calls only.
    [ ! -e "$here/sbatch.check" ] || . "$here/sbatch.check"
fi
# scontrol and sacctmgr answer by what they are to show.
[[ "$*" =~ show\ ([a-z]+) ]] && [ -e "$here/$name-${BASH_REMATCH[1]}.out" ] && name+=-${BASH_REMATCH[1]}
if [ -e "$here/$name.err" ]; then
    cat "$here/$name.err" >&2
    exit 1
fi
[ ! -e "$here/$name.out" ] || cat "$here/$name.out"
