# Prometheus alert rules for vipd. Name this file under rule_files.
#
# They tell clusters apart by the labels job and cluster, so give each cluster a
# job or a cluster label of its own. VipdDown needs "vipd" in the job's name.
groups:
  - name: vipd
    rules:
      - alert: VipdDown
        expr: up{job=~".*vipd.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "vipd on {{ $labels.instance }} does not answer scrapes."
          description: "Run systemctl status vipd there."

      - alert: VipdAddressUnheld
        expr: min by (job, cluster, group) (vipd_group_addresses_unheld) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} has addresses that no host holds."
          description: "Run vipd why {{ $labels.group }}."

      # Only a group of mode anycast has vipd_group_holders.
      - alert: VipdTwoHolders
        expr: count by (job, cluster, address) (vipd_address_held unless on (job, instance, group) vipd_group_holders) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "More than one host holds {{ $labels.address }}."
          description: "The network may be split. Run vipd doctor on each holder."

      - alert: VipdNoCandidate
        expr: max by (job, cluster, group) (vipd_group_candidates) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No host can serve group {{ $labels.group }}."
          description: "Run vipd why {{ $labels.group }}."

      - alert: VipdOneCandidate
        expr: max by (job, cluster, group) (vipd_group_candidates) == 1 unless on (job, cluster, group) vipd_group_primaries
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has one candidate, so it cannot fail over."
          description: "Run vipd why {{ $labels.group }}."

      - alert: VipdNoHealthyHost
        expr: max by (job, cluster, group) (vipd_group_checks_passing) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Every host fails the checks of group {{ $labels.group }}."
          description: "Run vipd why {{ $labels.group }}."

      - alert: VipdChecksFail
        expr: vipd_group_checks_passing == 0 unless on (job, cluster, group) vipd_group_primaries
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails the checks of group {{ $labels.group }}."
          description: "Run vipd why {{ $labels.group }}."

      # The sum also finds two primaries that cannot see each other.
      - alert: VipdSeveralPrimaries
        expr: |
          max by (job, cluster, group) (vipd_group_primaries) > 1
            or (sum by (job, cluster, group) (vipd_group_checks_passing) > 1 and on (job, cluster, group) vipd_group_primaries)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "More than one host passes as the primary of group {{ $labels.group }}."
          description: "Run vipd why {{ $labels.group }}, and see which hosts take writes."

      # A voter that is waiting has just started, and votes within seconds.
      - alert: VipdNoQuorum
        expr: max by (job, cluster) (sum without (state) (vipd_voters{state=~"ready|waiting"}) - vipd_votes_needed) < 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No host reaches a majority of the voters, so no group with a quorum is served."
          description: "Run vipd status to see which voters are missing."

      - alert: VipdNoSpareVote
        expr: max by (job, cluster) (vipd_problems{kind="no-spare-vote"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The loss of one more voter would stop the groups with a quorum."
          description: "Run vipd status to see which voters are missing."

      - alert: VipdUnfencedHost
        expr: max by (job, cluster) (vipd_problems{kind="unfenced-host"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Hosts refuse to serve a group with a quorum, because another host could serve it without votes."
          description: "Run vipd status to see which host, and why."

      - alert: VipdFlapping
        expr: |
          sum by (job, cluster, group) (increase(vipd_group_moves_total[15m]))
            > 5 * clamp_min(count by (job, cluster, group) (vipd_group_addresses_held > 0), 1)
        labels: {severity: warning}
        annotations:
          summary: "The addresses of group {{ $labels.group }} keep moving."
          description: "Run vipd events to see the causes."

      - alert: VipdFailoverSlower
        expr: vipd_failover_in_effect_seconds > vipd_failover_configured_seconds
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Failover on {{ $labels.instance }} is slower than cluster.failover."
          description: "Run vipd status there. If the network is always this slow, raise cluster.failover."

      - alert: VipdHostsDisagree
        expr: max by (job, cluster, kind) (vipd_problems{kind=~"record-stale|same-mac|files-differ|checks-differ|priority-unmatched|voters-differ|voter-.*"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cluster has the problem {{ $labels.kind }}."
          description: "Run vipd doctor on each host."

      - alert: VipdMemberMissing
        expr: max by (job, cluster) (sum without (state) (vipd_members{state=~"silent|dead"})) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A member of the cluster does not answer gossip."
          description: "Run vipd doctor on any host."

      - alert: VipdConflict
        expr: increase(vipd_conflicts_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has met a second holder of its addresses."
          description: "Run vipd events and vipd doctor there."

      - alert: VipdAddressesRemoved
        expr: increase(vipd_addresses_restored_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Another program removes vipd's addresses on {{ $labels.instance }}."
          description: "Run vipd doctor there."

      - alert: VipdGossipDropped
        expr: rate(vipd_gossip_dropped_total{reason!~"stale|garbage"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps dropping gossip: {{ $labels.reason }}."
          description: "Run vipd doctor there."

      - alert: VipdReloadFailed
        expr: vipd_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last reload on {{ $labels.instance }} failed, and so may the next start."
          description: "Run vipd check there, fix the file, and run vipd reload."

      - alert: VipdNoBackend
        expr: max by (job, cluster, group, port, protocol) (vipd_port_backends_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Port {{ $labels.port }}/{{ $labels.protocol }} of group {{ $labels.group }} has no backend."
          description: "Run vipd status to see why each one is out."

      - alert: VipdBackendDown
        expr: min by (job, cluster, group, port, protocol, backend) (vipd_backend_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Backend {{ $labels.backend }} of group {{ $labels.group }} is out."
          description: "Run vipd status to see why."

      - alert: VipdBGPSessionDown
        expr: vipd_bgp_session_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The BGP session of {{ $labels.instance }} with {{ $labels.peer }} is down."
          description: "Run vipd doctor there."

      - alert: VipdBGPSpeakerDown
        expr: vipd_bgp_speaker_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "vipd-bgp does not run on {{ $labels.instance }}."
          description: "Run systemctl status vipd-bgp there."

      - alert: VipdNotAdvertised
        expr: vipd_problems{kind="not-advertised"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds addresses that no router has been sent."
          description: "Run vipd doctor there."
