# Runs in the guest, as root. Each case prints "== NAME", and then what its `run` said.
cd /home/user; export HOME=/home/user SYSTEMD_LOG_TARGET=console
cat >hog.py <<'P'
import mmap, sys, time
print("the tool is in", open("/proc/self/cgroup").read().strip(), flush=True)
kept = mmap.mmap(-1, int(sys.argv[1]) << 20, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE)
time.sleep(float(sys.argv[2]))
P
printf '[[rules]]\ncause = "oom"\nretries = 1\nmemory = "x2"\n' >policy.toml

# The two buses and the user's manager, as a login leaves them.
mkdir -p /etc/systemd/user/sockets.target.wants /run/user/1000; chown user /run/user/1000
printf '[Socket]\nListenStream=%%t/bus\n' >/etc/systemd/user/dbus.socket
printf '[Service]\nExecStart=/usr/bin/dbus-daemon --session --address=systemd: --nofork --nopidfile --systemd-activation\n' >/etc/systemd/user/dbus.service
ln -s ../dbus.socket /etc/systemd/user/sockets.target.wants/
systemctl start dbus.service user@1000.service || exit
user="setpriv --reuid 1000 --regid 1000 --clear-groups env XDG_RUNTIME_DIR=/run/user/1000"
login="systemd-run -q --scope --slice=user-1000.slice $user"
$user systemctl --user start dbus.service
manager=/sys/fs/cgroup/user.slice/user-1000.slice/user@1000.service

try() { # NAME, the tool's MiB and seconds, and what comes before the command
    echo "== $1"
    "${@:4}" lifecycle run --job "$1" --policy policy.toml --memory 70MiB -- python -S hog.py "$2" "$3"
    echo "status $?"
}
in_box() { (echo 0 >/sys/fs/cgroup/box/cgroup.procs; exec "$@"); }

try login 100 0 $login
$user mkdir $manager/jobs
try named 100 0 $login LIFECYCLE_CGROUP=$manager/jobs
try refused 100 3 $user LIFECYCLE_CGROUP=$manager/jobs
try delegated 100 0 $login systemd-run -q --user --scope -p Delegate=yes
mkdir /sys/fs/cgroup/box; echo 200M >/sys/fs/cgroup/box/memory.max
# The watchdog must not come first, so this one asks for more than the box has in all.
echo "== box"
in_box $user lifecycle run --job box --policy policy.toml --memory 190MiB -- python -S hog.py 185 0
mkdir /sys/fs/cgroup/jobs
try root 100 0 env LIFECYCLE_CGROUP=/sys/fs/cgroup/jobs

echo "== left"; find /sys/fs/cgroup -type d -name 'lifecycle-*' ! -name lifecycle-handlers
echo "== export"; lifecycle export
echo "== end"
