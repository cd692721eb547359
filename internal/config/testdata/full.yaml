x-quick: &quick {interval: 200ms, timeout: 0.1}
cluster:
  name: edge
  key: [q83vEjRWeJCrze8SNFZ4kKvN7xI0VniQq83vEjRWeJA=, AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=]
  peers: [192.0.2.11, "[2001:db8::12]:7000", LB3.example.com]
  bind: 192.0.2.11/24
  port: 7000
  failover: 50ms
  lease: 4
node:
  name: m1
  role: [Master, etcd]
  labels: {site: tor1, version: 1.10, spare: yes}
announce: {refresh: off, rate: 20, table: main}
bgp:
  asn: {m1: 1.10, m2: 65002}
  router_id: 192.0.2.11
  hold_time: 3
  peers:
    - {address: 192.0.2.1, asn: 65546, port: 1179, password_file: /md5, multihop: 3, bfd: yes, role: master}
    - {address: Gateway, asn: AS65000}
    - {interface: eth1, asn: 4200000000, selector: site=tor1}
    - {address: 2001:db8::1, asn: 65000, nodes: [m2]}
balancer: {engine: IPVS, modules: [ip_vs_sed, lc]}
control: {group: monitor}
metrics: {listen: 9100}
dns: {listen: 192.0.2.11, zone: VIP.example.com., ttl: 10}
log: {level: debug}
groups:
  web:
    role: master
    nodes: m*
    selector: {site: [tor1, fra1]}
    interface: eth0
    mode: Per-Node
    addresses: [192.0.2.10/24, 192.0.2.96/31, {address: "2001:db8::10-11", interface: eth1}]
    priority: {m1: 100, m2: 50}
    preempt: 30
    checks:
      - {<<: *quick, tcp: 6443, rise: 1, fall: 3}
      - {http: "https://u:pw@[::1]:6443/readyz", status: [401, 200-201], ca_file: /ca.crt, server_name: api}
      - exec: test -e /ok
      - systemd: kubelet.service
      - link: eth1
    if_all_fail: release
    on_acquire: [echo "$VIPD_GROUP", [logger, -t, vipd]]
    on_release: /bin/true
    egress: yes
    connections: leave
    ports:
      - 80
      - {port: 80, protocol: udp, backends: {port: 8080}}
      - port: 443
        scheduler: wlc
        persistence: 5m
        forward: direct
        backends: [192.0.2.21, {address: "2001:db8::22", weight: 3}]
        check: {http: /healthz, insecure: true}
  syslog:
    mode: host
    ports: {port: 6514, backends: {selector: "!spare, a in (c, b)", port: 514}, check: none}
  x:
    routed: true
    mode: anycast
    addresses: 203.0.113.10
    bgp:
      communities: [65000:10, No_Export, 4200000000:1:2]
      local_pref: 0
      prepend: 2
