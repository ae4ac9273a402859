#!/usr/bin/env bash
# The namespaces and cgroups of one test node, whose files are under $NODE.
#
#   box.sh run INIT HOSTNAME IP  make them, with sleep or systemd as PID 1; clean up when it is killed
#   box.sh enter COMMAND...      run a command inside
set -euo pipefail
controllers=(cpu cpuacct cpuset memory devices freezer blkio pids systemd)
is_v2() { [[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]; }

# On v1 the node stays below the caller's cgroups, and so within its limits. On v2 a
# cgroup with processes cannot hand down controllers, so the node goes below the root.
make_cgroups() {
  local c group
  if is_v2; then
    mkdir "/sys/fs/cgroup/crishim-node-$$"
    echo "/sys/fs/cgroup/crishim-node-$$"
    return
  fi
  for c in "${controllers[@]}"; do
    group=/sys/fs/cgroup/$c$(awk -F: -v c="$c" '$2 ~ "(^|,|=)" c "(,|$)" {print $3}' /proc/self/cgroup)/crishim-node-$$
    mkdir -p "$group"
    if [[ $c == cpuset ]]; then
      cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
      cat "$group/../cpuset.mems" >"$group/cpuset.mems"
    fi
    readlink -f "$group"
  done | sort -u
}

join_cgroups() { # LEAF
  local group
  while read -r group; do echo $BASHPID >"$group/$1/cgroup.procs"; done <"$NODE/cgroups"
}

run() {
  local group
  make_cgroups >"$NODE/cgroups"
  mkdir "${NODE:?}/lib"
  (
    join_cgroups .
    exec unshare --mount --pid --net --uts --ipc --cgroup --fork --kill-child --mount-proc bash "$0" inside "$@"
  ) &
  # Standard input closes when the test ends, however it ends.
  cat >/dev/null
  kill -KILL $!
  while read -r group; do
    for _ in {1..100}; do
      find "$group" -depth -type d -delete 2>/dev/null && break
      sleep 0.1
    done
  done <"$NODE/cgroups"
  rm -rf --one-file-system "${NODE:?}/lib"
}

mount_cgroups() {
  local entry c dir
  if [[ $1 == v2 ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init.scope
    echo $$ >/sys/fs/cgroup/init.scope/cgroup.procs
    return
  fi
  mount -t tmpfs cgroup /sys/fs/cgroup
  for c in "${controllers[@]}"; do
    # Controllers that the machine mounts together, such as cpu,cpuacct, must stay so.
    entry=$(awk -F: -v c="$c" '$2 ~ "(^|,|=)" c "(,|$)" {print $2}' /proc/self/cgroup)
    dir=/sys/fs/cgroup/${entry#name=}
    [[ -d $dir ]] || { mkdir "$dir" && mount -t cgroup -o "${entry/#name=/none,name=}" cgroup "$dir"; }
    [[ -e /sys/fs/cgroup/$c ]] || ln -s "$dir" "/sys/fs/cgroup/$c"
  done
}

# The kubelet rewrites these machine-wide settings unless they already read as it wants.
shield_sysctls() {
  local setting fake
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [[ -e /proc/sys/${setting%=*} ]] || continue
    fake=/run/sysctl.${setting//[\/=]/.}
    echo "${setting#*=}" >"$fake"
    mount --bind "$fake" "/proc/sys/${setting%=*}"
  done
}

# systemd gets throwaway copies of the system's folders, none of the machine's units,
# and no way to change its kernel.
shield_from_systemd() {
  local dir target
  for dir in etc usr; do
    mkdir -p /run/overlay/$dir/{upper,work}
    mount -t overlay overlay -o lowerdir=/$dir,upperdir=/run/overlay/$dir/upper,workdir=/run/overlay/$dir/work /$dir
  done
  rm -rf /etc/systemd/system/* /usr/lib/systemd/system/* /usr/lib/systemd/system-generators /usr/sbin/policy-rc.d
  rm -f /etc/hostname # or systemd renames the node
  for target in sysinit basic sockets timers multi-user shutdown; do echo '[Unit]' >/usr/lib/systemd/system/$target.target; done
  for dir in /tmp /var/tmp; do [[ $NODE == $dir/* ]] || mount -t tmpfs tmp $dir; done
  mount --bind /proc/sys/net /proc/sys/net
  mount --rbind /proc/sys /proc/sys
  mount -o remount,bind,ro /proc/sys
  mount --bind /dev/null /dev/console
  mount -o remount,bind,ro /sys
}

inside() {
  local version=v1
  is_v2 && version=v2
  mount -t sysfs sysfs /sys
  mount_cgroups $version
  mount -t tmpfs run /run
  mount -t tmpfs log /var/log
  mount --bind "$NODE/lib" /var/lib # a real disk: the kubelet's eviction manager cannot measure a tmpfs
  [[ $1 != systemd ]] || shield_from_systemd
  shield_sysctls
  mount --make-rshared /
  hostname "$2"
  ip link set lo up
  ip link add eth0 type veth peer name eth1
  ip addr add "$3/24" dev eth0
  ip link set eth0 up
  echo ready
  exec >/dev/null
  [[ $1 != systemd ]] || container=node exec /usr/lib/systemd/systemd --system --unit multi-user.target --log-target null
  while :; do sleep 3600; done # bash reaps the orphans
}

enter() {
  if is_v2; then join_cgroups init.scope; else join_cgroups .; fi
  exec nsenter --target "$NODE_INIT" --mount --pid --net --uts --ipc --cgroup -- "$@"
}

"$@"
