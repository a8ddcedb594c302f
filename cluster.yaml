# Settings for a minimr cluster. Every key is optional, and the values shown are the defaults.
# Relative paths start at this file's directory. minimr uses the file named by --cluster or
# $MINIMR_CLUSTER; else ./cluster.yaml; else the one in your, or the machine's, config directory.

# The address that workers and clients connect to. The master listens only on it; or on all, if it
# is a name that resolves to loopback on the master's own machine.
# A list of three or five addresses gives automatic failover. Every machine needs the same list:
#   master: [lab-01, lab-02, lab-03]
master: 127.0.0.1:7070

# The web page and WebHDFS, on loopback. If this port is taken, a free one is used.
web_port: 9870

# Where the master's metadata and the workers' blocks are kept.
# The default is a directory for this host in your user data directory.
# data_dir: ~/minimr-data

# Clusters with different names have different default data directories. `minimr init` sets it.
# name: lab

# This machine's credential: cluster.pem, or a user.pem or worker.pem from `minimr admin`.
# cluster.pem is the cluster's key. Whoever holds it can act as anyone, and run code on every worker.
# The default is cluster.pem in data_dir, made on the first start.
# key_file: cluster.pem

# The name that a holder of cluster.pem acts as, unless MINIMR_USER or HADOOP_USER_NAME is set.
# The default is the login. A user.pem has its own name.
# user: admin

# How many workers `minimr up` starts here.
workers: 3

# Concurrent tasks on each worker. The default is what the cores and the memory allow.
# slots: 2

# A worker takes no blocks or tasks when its disk has less than this free.
min_free_space: 256MiB

# The disk space on each worker for the packages of jobs' `requirements`. Beyond it, the least
# recently used environments that no running job needs are deleted.
environment_cache_size: 4GiB

# Whether `minimr chaos` and the Lecture page may inject faults into this cluster. The default is
# true only for a master on loopback.
# chaos: false

# The master's file decides the keys below for the whole cluster.

# Replicas of each block, and the size of a block, which is at most 256MiB.
replication: 3
block_size: 32MiB

# With one master: how many workers keep a replica of its metadata, for `minimr master --recover`.
# From 0 to 4. Each of them holds all file names, jobs and logs.
metadata_replicas: 2

# The engine spills to disk to stay under this. A task is killed at twice this plus 256MiB.
# It is the only key that `minimr run` uses.
task_memory: 512MiB

# The time without a heartbeat after which a worker's attempts are rescheduled.
worker_timeout: 5s

# The time that a worker can be disconnected before its blocks are re-replicated.
heal_after: 30s

# The longest that any attempt may run, whatever its job's `max_task_time`. 0 means no limit.
max_task_time: 0

# The user who has access to every file and job. The default is the master's login.
# superuser: admin

# Where people share one login and cluster.pem: make each of them set MINIMR_USER.
require_user: false

# The trash keeps what `fs -rm` or the web page deletes for one to two of these intervals.
# 0 means no trash. `minimr init` sets 1d.
trash_interval: 0

# The keys below apply only to personal accounts, which `minimr admin add-user` creates.

# With `sandbox`, their tasks run only on workers that can sandbox them. With `none`, their tasks run
# on any worker, and can read all that the worker can, including its credential and its blocks.
task_isolation: sandbox

# The space, counting each replica, and the files and directories that each account may own.
# `minimr admin set-quota` overrides them for one user. 0 means no limit.
user_quota: 10GiB
user_max_files: 100000

# The highest replication of a file. `replication` is always allowed.
user_max_replication: 5

# The disk space of all of an account's jobs on one worker. 0 means no limit.
user_scratch_space: 5GiB

# Each account's running jobs, and the longest that one may run. 0 means no limit.
user_max_jobs: 10
user_max_job_time: 1h
