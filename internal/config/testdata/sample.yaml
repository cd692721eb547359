cluster:
  key: q83vEjRWeJCrze8SNFZ4kKvN7xI0VniQq83vEjRWeJA=
  peers: [192.0.2.11, 192.0.2.12, 192.0.2.13]
node:
  role: master                       # `worker` on the workers
groups:
  control-plane:
    role: master
    addresses: [192.0.2.10]
    checks:
      - http: https://127.0.0.1:6443/readyz
        ca_file: /etc/kubernetes/pki/ca.crt
  services:
    role: worker
    mode: spread
    addresses: [192.0.2.100-192.0.2.116]
