#!/bin/bash
# A real single-machine Slurm with accounting, for tests. Debian 12, as root.
#
#   cluster.sh install                 apt packages; starts no service
#   cluster.sh up DIR                  start; DIR is new, empty or an earlier cluster's
#   cluster.sh run DIR -- CMD...       run CMD inside (same files, same cwd, no network)
#   cluster.sh down DIR                stop; DIR is kept and can be brought up again
#
# Faults, from inside:  cluster.sh run DIR -- svc start|stop|crash|pause|resume NAME
#   NAME = slurmctld slurmdbd n1 n2 n3 n4;  "svc reset slurmctld" (once stopped) starts it
#   with its state wiped, so job ids begin again.
# Unprivileged user:    cluster.sh run DIR -- runuser -u alice -- CMD...
#
# Read by "up":  CLUSTER_MEM=cgroup (default; needs cgroup v1) or poll (OverMemoryKill)
#                CLUSTER_ACCOUNTING=yes (default) or no (neither slurmdbd nor its database)
#                CLUSTER_CONF='Key=Value' (lines appended to slurm.conf)
#                CLUSTER_JOB_SUBMIT='...' (the text of a job_submit.lua)
#
# The cluster has private net, pid, mount, uts, ipc and cgroup namespaces. Its only
# interface is its own lo. Inside, DIR is also /run/cluster and the host name is "head".
set -euo pipefail
export PATH="$PATH:/usr/sbin:/sbin"
SELF=$(readlink -f "$0")
C=/run/cluster
CONTROLLERS="memory freezer"

die() { echo "cluster.sh: $*" >&2; exit 1; }
born() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" {print $20}'; }
await() { # SECONDS CMD...
    local end=$((SECONDS + $1)); shift
    until "$@" >/dev/null 2>&1; do ((SECONDS < end)) || return 1; sleep 0.2; done
}
alive() { # sets INIT; the start time guards against a recycled pid
    local t
    [ -s "$DIR/init.pid" ] && read -r INIT t <"$DIR/init.pid" && [ "$(born "$INIT")" = "$t" ]
}
gone() { ! alive; }

install_packages() {
    ! type slurmctld slurmd slurmdbd sbatch munged mariadbd ip pgrep >/dev/null 2>&1 || return 0
    if [ ! -e /usr/sbin/policy-rc.d ]; then
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
        chmod +x /usr/sbin/policy-rc.d
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    fi
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update
    apt-get -qq -y -o DPkg::Lock::Timeout=600 --no-install-recommends install \
        slurmctld slurmd slurmdbd slurm-client munge mariadb-server iproute2 util-linux procps
}

write_config() {
    mkdir -p "$DIR"/{etc,bin,log,pid,state,spool/n{1,2,3,4}}
    [ -e "$DIR/etc/munge.key" ] || (umask 077; head -c 128 /dev/urandom >"$DIR/etc/munge.key")
    printf '127.0.0.1 localhost head n1 n2 n3 n4\n' >"$DIR/etc/hosts"
    { grep -v '^alice:' /etc/passwd; echo 'alice:x:4001:4001::/tmp:/bin/bash'; } >"$DIR/etc/passwd"
    { grep -v '^alice:' /etc/group; echo 'alice:x:4001:'; } >"$DIR/etc/group"
    printf '%s\n' CgroupPlugin=cgroup/v1 ConstrainRAMSpace=yes ConstrainSwapSpace=yes >"$DIR/etc/cgroup.conf"
    (umask 077; printf '%s\n' DbdHost=head SlurmUser=root AuthType=auth/munge \
        LogFile=$C/log/slurmdbd.log PidFile=/run/slurmdbd.pid StorageType=accounting_storage/mysql \
        StorageHost=127.0.0.1 StorageUser=root StorageLoc=acct >"$DIR/etc/slurmdbd.conf")
    local enforce=$'ProctrackType=proctrack/cgroup\nTaskPlugin=task/cgroup'
    [ "$MEM" = cgroup ] || enforce=$'ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nJobAcctGatherParams=OverMemoryKill'
    local accounting=$'AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=head'
    [ "$ACCOUNTING" = yes ] || accounting=AccountingStorageType=accounting_storage/none
    cat >"$DIR/etc/slurm.conf" <<CONF
ClusterName=lab
SlurmctldHost=head
SlurmUser=root
AuthType=auth/munge
StateSaveLocation=$C/state
SlurmdSpoolDir=$C/spool/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile=$C/log/slurmctld.log
SlurmdLogFile=$C/log/%n.log
MailProg=/bin/true
MpiDefault=none
$enforce
JobAcctGatherType=jobacct_gather/linux
$accounting
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
SlurmdParameters=config_overrides
# Shorter than the defaults (120, 30, 300, 30, 3, 30 s) to keep tests quick.
AuthInfo=cred_expire=10
KillWait=5
SlurmdTimeout=20
JobAcctGatherFrequency=task=5
SchedulerParameters=batch_sched_delay=0,bf_interval=5
# Sizes are declared, not measured.
NodeName=n1 Port=7001 NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000
NodeName=n2 Port=7002 NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000
NodeName=n3 Port=7003 NodeAddr=127.0.0.1 CPUs=2 RealMemory=2000
NodeName=n4 Port=7004 NodeAddr=127.0.0.1 CPUs=4 RealMemory=2000
PartitionName=short Nodes=n1,n2 MaxTime=5 MaxMemPerNode=4000 PreemptMode=OFF Default=YES
PartitionName=long Nodes=n1,n2 MaxTime=2-00:00:00 PreemptMode=OFF
# "sbatch -p urgent -c 2" evicts whatever runs in the next two.
PartitionName=preempt Nodes=n3 MaxTime=60 PriorityTier=1 PreemptMode=REQUEUE
PartitionName=scavenge Nodes=n3 MaxTime=60 PriorityTier=1 PreemptMode=CANCEL
PartitionName=urgent Nodes=n3 MaxTime=60 PriorityTier=10 PreemptMode=OFF
# A node to break without harming the rest.
PartitionName=flaky Nodes=n4 MaxTime=60 PreemptMode=OFF
${CLUSTER_JOB_SUBMIT:+JobSubmitPlugins=lua}
${CLUSTER_CONF:-}
CONF
    echo "${CLUSTER_JOB_SUBMIT:-}" >"$DIR/etc/job_submit.lua"
    cp "$SELF" "$DIR/bin/svc"
}

svc() { # runs inside only, so every pid here belongs to the cluster
    [ -e $C/etc/slurm.conf ] || die "svc runs inside the cluster"
    local verb=${1:?verb} name=${2:?name} cmd pid
    case $name in
        munged) cmd=(munged -F -f --key-file=$C/etc/munge.key --seed-file=/run/munge/seed) ;;
        mariadb) cmd=(mariadbd --no-defaults --user=root --datadir=$C/db --socket=/run/db.sock
                      --tmpdir=/run --bind-address=127.0.0.1 --skip-grant-tables --innodb-log-file-size=8M
                      --innodb-flush-log-at-trx-commit=2 --innodb-lock-wait-timeout=900
                      --character-set-server=utf8mb4) ;;
        slurmdbd) cmd=(slurmdbd -D) ;;
        slurmctld) cmd=(slurmctld -D -i) ;;
        n[1-4]) cmd=(slurmd -D -N "$name") ;;
        *) die "no such service: $name" ;;
    esac
    pid=$(cat "$C/pid/$name" 2>/dev/null || true)
    ended() { [ -z "$pid" ] || [ -z "$(born "$pid")" ]; }
    case $verb in
        start|reset) ended || die "$name is running"
            [ "$verb $name" != "reset slurmctld" ] || find $C/state -mindepth 1 -delete
            setsid "${cmd[@]}" </dev/null >>"$C/log/$name.out" 2>&1 &
            echo $! >"$C/pid/$name" ;;
        stop) ended || { kill -TERM "$pid"; kill -CONT "$pid" 2>/dev/null || true; await 10 ended; } ;;
        crash) ended || { kill -KILL "$pid"; await 10 ended; } ;;
        pause) kill -STOP "$pid" ;;
        resume) kill -CONT "$pid" ;;
        *) die "no such verb: $verb" ;;
    esac
}

init() { # pid 1 of the cluster; the kernel ends everything inside when it exits
    local f c n
    hostname head
    ip link set lo up
    ip addr add 127.0.0.2/8 dev lo # getaddrinfo(AI_ADDRCONFIG) does not count 127.0.0.1
    cd "$DIR"
    mount -t tmpfs -o mode=755 run /run
    mkdir $C /run/munge
    mount --no-canonicalize --bind . $C
    cd /
    for f in hosts passwd group; do mount --bind $C/etc/$f /etc/$f; done
    if [ "$MEM" = cgroup ]; then
        mount -t tmpfs -o mode=755 cgroup /sys/fs/cgroup
        for c in $CONTROLLERS; do mkdir /sys/fs/cgroup/$c; mount -t cgroup -o $c $c /sys/fs/cgroup/$c; done
    fi
    export SLURM_CONF=$C/etc/slurm.conf
    rm -f $C/pid/*
    svc start munged
    if [ "$ACCOUNTING" = yes ]; then
        [ -d $C/db/mysql ] || mariadb-install-db --no-defaults --user=root --datadir=$C/db \
            --tmpdir=/run --skip-test-db --innodb-log-file-size=8M >$C/log/db-install.out 2>&1 || die "mariadb made no database"
        svc start mariadb
        await 90 mariadb-admin --no-defaults -S /run/db.sock ping || die "mariadb did not start"
        svc start slurmdbd
        await 90 sacctmgr -n list cluster || die "slurmdbd did not start"
    fi
    svc start slurmctld
    for n in n1 n2 n3 n4; do svc start $n; done
    nodes_up() { [ "$(sinfo -h -N -r -t idle,mix,alloc -o %N | sort -u | wc -l)" = 4 ]; }
    await 90 nodes_up || die "nodes did not register"
    touch $C/ready
    trap 'exit 0' TERM
    while :; do sleep 3600 & wait $! || true; done
}

up() {
    MEM=${CLUSTER_MEM:-cgroup}
    ACCOUNTING=${CLUSTER_ACCOUNTING:-yes}
    [[ $MEM = cgroup || $MEM = poll ]] || die "CLUSTER_MEM is cgroup or poll"
    command -v slurmdbd >/dev/null || die "run 'cluster.sh install' first"
    [ "$MEM" = poll ] || [ -e /sys/fs/cgroup/memory/memory.limit_in_bytes ] ||
        die "no cgroup v1 memory controller; use CLUSTER_MEM=poll"
    [ -e "$DIR/bin/svc" ] || [ -z "$(ls -A "$DIR" 2>/dev/null)" ] || die "$DIR is not empty"
    ! alive || die "already up"
    mkdir -p "$DIR"; chmod 755 "$DIR"; umask 022
    release
    write_config
    local c g outer
    if [ "$MEM" = cgroup ]; then # nest under the caller's cgroup, so its limits still hold
        for c in $CONTROLLERS; do
            g=/sys/fs/cgroup/$c$(awk -F: -v c=$c '$2 == c {print $3}' /proc/self/cgroup)
            mktemp -d "${g%/}/slurmlab.XXXXXX" >>"$DIR/cgroups"
            chmod 755 "$(tail -1 "$DIR/cgroups")"
        done
    fi
    (
        if [ "$MEM" = cgroup ]; then while read -r g; do echo $BASHPID >"$g/cgroup.procs"; done <"$DIR/cgroups"; fi
        exec setsid env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin MEM="$MEM" ACCOUNTING="$ACCOUNTING" TZ=UTC \
            unshare --net --pid --mount --uts --ipc --cgroup --fork --kill-child --mount-proc \
            bash "$SELF" _init "$DIR"
    ) </dev/null >"$DIR/log/init.out" 2>&1 &
    outer=$!
    child() { INIT=$(pgrep -P $outer -x bash); }
    await 30 child || { cat "$DIR/log/init.out" >&2; release; die "could not make namespaces"; }
    echo "$INIT $(born "$INIT")" >"$DIR/init.pid"
    settled() { [ -e "$DIR/ready" ] || gone; }
    await 300 settled || true
    [ -e "$DIR/ready" ] || { cat "$DIR/log/init.out" >&2; down; die "start failed; see $DIR/log"; }
    echo "up: $DIR"
}

release() { # remove the cgroups that "up" made
    local g
    if [ -e "$DIR/cgroups" ]; then
        while read -r g; do
            [[ $g != /sys/fs/cgroup/*/slurmlab.* || ! -d $g ]] || await 5 find "$g" -depth -type d -delete ||
                echo "cluster.sh: could not remove $g" >&2
        done <"$DIR/cgroups"
    fi
    rm -f "$DIR"/{cgroups,init.pid,ready}
}

enter() {
    nsenter -t "$INIT" -n -p -m -u -i -C --wdns="$PWD" \
        env SLURM_CONF=$C/etc/slurm.conf PATH="$C/bin:$PATH" "$@"
}

down() {
    [ -e "$DIR/bin/svc" ] || die "$DIR is not a cluster"
    if alive; then
        (cd /; for s in slurmctld slurmdbd mariadb; do enter svc stop $s || true; done)
        kill -KILL "$INIT"
        await 20 gone || die "pid $INIT did not end"
    fi
    release
}

if [ "${0##*/}" = svc ]; then svc "$@"; exit; fi
case ${1:-} in
    install|up|run|down|_init) [ "$(id -u)" = 0 ] || die "needs root" ;;
    *) sed -n '2,/^set /s/^# \?//p' "$SELF" >&2; exit 2 ;;
esac
if [ "$1" = install ]; then install_packages; exit; fi
[ -n "${2:-}" ] || die "$1 needs DIR"
DIR=$(readlink -m "$2")
case $1 in
    up) up ;;
    down) down ;;
    _init) [ $$ = 1 ] || die "_init is internal"; init ;;
    run) [[ ${3:-} = -- && $# -gt 3 ]] || die "usage: run DIR -- CMD..."
         alive || die "not up: $DIR"
         shift 3; enter "$@" ;;
esac
