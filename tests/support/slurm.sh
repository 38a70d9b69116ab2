#!/usr/bin/env bash
# Runs a command beside a private Slurm (nodes n1 to n$NODES, or two, with four task slots each), in network and
# process namespaces of its own, so that nothing is reachable from outside and nothing outlives it. Needs root and
# Debian's slurmctld, slurmd, slurm-client, munge, libpmix-dev and iproute2; exits with 77 without them.
#
#   slurm.sh srun --mpi=pmix -N2 -n4 PROGRAM
set -euo pipefail
if [ -z "${SLURM_SANDBOX_DIR:-}" ]; then
  PATH=$PATH:/usr/sbin
  if ! command -v slurmctld >/dev/null || ! unshare --net --pid --fork --mount-proc true 2>/dev/null; then
    echo "skipped: a private Slurm needs root and Slurm's daemons" >&2
    exit 77
  fi
  SLURM_SANDBOX_DIR=$(mktemp -d); export SLURM_SANDBOX_DIR
  trap 'rm -rf "$SLURM_SANDBOX_DIR"' EXIT
  unshare --net --pid --fork --kill-child --mount-proc "$0" "$@"
  exit
fi
dir=$SLURM_SANDBOX_DIR host=$(hostname -s) nodes=${NODES:-2}
chmod 755 "$dir"; mkdir "$dir/state"

# Open MPI's TCP transport and Slurm's name look-ups both want an address that is not loopback.
ip link set lo up
ip link add inner type veth peer name outer
ip addr add 10.99.0.1/24 dev inner; ip link set inner up; ip link set outer up

(umask 077; head -c 1024 /dev/urandom > "$dir/key")
munged --force --key-file "$dir/key" --socket "$dir/munge.sock" --pid-file "$dir/munge.pid" \
  --log-file "$dir/munge.log" --seed-file "$dir/seed"
export SLURM_CONF=$dir/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=sandbox
SlurmctldHost=$host(127.0.0.1)
# A requeued job waits for its old credential to expire.
AuthInfo=socket=$dir/munge.sock,cred_expire=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmUser=root
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/%n
TmpFS=$dir/%n
SlurmctldPidFile=$dir/controller.pid
SlurmdPidFile=$dir/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
$(for n in $(seq "$nodes"); do echo "NodeName=n$n NodeAddr=127.0.0.1 Port=$((17000 + n)) CPUs=4"; done)
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
CONF
slurmctld
# Open MPI names its shared memory after the host, so each node needs a name of its own.
for node in $(seq -f n%g "$nodes"); do mkdir "$dir/$node"; unshare --uts sh -c "hostname $node && slurmd -N $node"; done
for _ in $(seq 50); do [ "$(sinfo -h -t idle -o %D)" = "$nodes" ] && break; sleep 0.2; done
"$@"
