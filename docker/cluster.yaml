# The settings of every container. After a change, run `docker compose up -d --build`.
# The cluster.yaml in the project's root explains each key.
master: master
data_dir: /var/lib/minimr

# The master generates it at its first start.
key_file: /var/lib/minimr-key/cluster.pem

# The name in the client's shell and on the web page.
user: root
superuser: root
