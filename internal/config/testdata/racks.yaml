cluster:
  key: q83vEjRWeJCrze8SNFZ4kKvN7xI0VniQq83vEjRWeJA=
  peers: [10.0.1.11, 10.0.2.12]
node:
  name: m1
bgp:
  asn: {m1: 65001, m2: 65002}
  hold_time: 9s
  peers:
    - address: gateway
      asn: 65000
      bfd: true
    - address: 10.0.9.1
      asn: 65001
      multihop: 2
      nodes: m1
groups:
  api:
    routed: true
    addresses: [203.0.113.10]
    bgp:
      communities:
        - 65000:100
        - no-export
      local_pref: 200
  dns:
    routed: true
    mode: anycast
    addresses: [203.0.113.53]
