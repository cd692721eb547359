# Unit tests of the alert rules, for promtool test rules. Each has series that
# must fire, and look-alikes that must not.
rule_files: [../alerts.yaml]
evaluation_interval: 30s
tests:
  - name: VipdDown
    interval: 1m
    input_series:
      - {series: 'up{job="vipd",instance="a"}', values: 0x30}
      - {series: 'up{job="vipd",instance="b"}', values: 1x30}
      - {series: 'up{job="node",instance="a"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdDown}
      - eval_time: 20m
        alertname: VipdDown
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, instance: "a"}
            exp_annotations:
              summary: "vipd on a does not answer scrapes."
              description: "Run systemctl status vipd there."

  - name: VipdAddressUnheld
    interval: 1m
    input_series:
      - {series: 'vipd_group_addresses_unheld{job="vipd",instance="a",group="web"}', values: 1x30}
      - {series: 'vipd_group_addresses_unheld{job="vipd",instance="b",group="web"}', values: 1x30}
      - {series: 'vipd_group_addresses_unheld{job="vipd",instance="a",group="db"}', values: 1x30}
      - {series: 'vipd_group_addresses_unheld{job="vipd",instance="b",group="db"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdAddressUnheld}
      - eval_time: 20m
        alertname: VipdAddressUnheld
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd, group: "web"}
            exp_annotations:
              summary: "Group web has addresses that no host holds."
              description: "Run vipd why web."

  - name: VipdTwoHolders
    interval: 1m
    input_series:
      - {series: 'vipd_address_held{job="vipd",instance="a",group="web",address="192.0.2.10"}', values: 1x30}
      - {series: 'vipd_address_held{job="vipd",instance="b",group="web",address="192.0.2.10"}', values: 1x30}
      - {series: 'vipd_address_held{job="vipd",instance="a",group="web",address="192.0.2.9"}', values: 1x18 stale}
      - {series: 'vipd_address_held{job="vipd",instance="b",group="web",address="192.0.2.9"}', values: _x18 1x12}
      - {series: 'vipd_address_held{job="vipd",instance="a",group="edge",address="203.0.113.1"}', values: 1x30}
      - {series: 'vipd_address_held{job="vipd",instance="b",group="edge",address="203.0.113.1"}', values: 1x30}
      - {series: 'vipd_group_holders{job="vipd",instance="a",group="edge"}', values: 2x30}
      - {series: 'vipd_group_holders{job="vipd",instance="b",group="edge"}', values: 2x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdTwoHolders}
      - eval_time: 20m
        alertname: VipdTwoHolders
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd, address: "192.0.2.10"}
            exp_annotations:
              summary: "More than one host holds 192.0.2.10."
              description: "The network may be split. Run vipd doctor on each holder."

  - name: VipdNoCandidate
    interval: 1m
    input_series:
      - {series: 'vipd_group_candidates{job="vipd",instance="a",group="web"}', values: 0x30}
      - {series: 'vipd_group_candidates{job="vipd",instance="a",group="db"}', values: 0x30}
      - {series: 'vipd_group_candidates{job="vipd",instance="b",group="db"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdNoCandidate}
      - eval_time: 20m
        alertname: VipdNoCandidate
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd, group: "web"}
            exp_annotations:
              summary: "No host can serve group web."
              description: "Run vipd why web."

  - name: VipdOneCandidate
    interval: 1m
    input_series:
      - {series: 'vipd_group_candidates{job="vipd",instance="a",group="web"}', values: 1x30}
      - {series: 'vipd_group_candidates{job="vipd",instance="a",group="db"}', values: 2x10 1x20}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdOneCandidate}
      - eval_time: 20m
        alertname: VipdOneCandidate
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, group: "web"}
            exp_annotations:
              summary: "Group web has one candidate, so it cannot fail over."
              description: "Run vipd why web."

  - name: VipdNoHealthyHost
    interval: 1m
    input_series:
      - {series: 'vipd_group_checks_passing{job="vipd",instance="a",group="web"}', values: 0x30}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="a",group="db"}', values: 0x30}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="b",group="db"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdNoHealthyHost}
      - eval_time: 20m
        alertname: VipdNoHealthyHost
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd, group: "web"}
            exp_annotations:
              summary: "Every host fails the checks of group web."
              description: "Run vipd why web."

  - name: VipdChecksFail
    interval: 1m
    input_series:
      - {series: 'vipd_group_checks_passing{job="vipd",instance="a",group="web"}', values: 0x30}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="b",group="web"}', values: 1x17 0x12}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdChecksFail}
      - eval_time: 20m
        alertname: VipdChecksFail
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, instance: "a", group: "web"}
            exp_annotations:
              summary: "a fails the checks of group web."
              description: "Run vipd why web."

  - name: A primary's standbys raise no alert, nor does a switchover that is scraped half-way
    interval: 1m
    input_series:
      - {series: 'vipd_group_checks_passing{job="vipd",instance="a",group="db"}', values: 1x20 0x9}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="b",group="db"}', values: 0x19 1x10}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="old",group="db"}', values: 0x30}
      - {series: 'vipd_group_primaries{job="vipd",instance="a",group="db"}', values: 1x19 2 1x9}
      - {series: 'vipd_group_candidates{job="vipd",instance="a",group="db"}', values: 1x19 2 1x9}
      - {series: 'vipd_group_primaries{job="vipd",instance="b",group="db"}', values: 1x19 2 1x9}
      - {series: 'vipd_group_candidates{job="vipd",instance="b",group="db"}', values: 1x19 2 1x9}
    alert_rule_test:
      - {eval_time: 19m, alertname: VipdChecksFail}
      - {eval_time: 19m, alertname: VipdOneCandidate}
      - {eval_time: 20m, alertname: VipdSeveralPrimaries}
      - {eval_time: 21m, alertname: VipdSeveralPrimaries}
      - {eval_time: 29m, alertname: VipdChecksFail}
      - {eval_time: 29m, alertname: VipdNoHealthyHost}
      - {eval_time: 29m, alertname: VipdNoCandidate}

  - name: VipdSeveralPrimaries, and a group with none
    interval: 1m
    input_series:
      - {series: 'vipd_group_primaries{job="vipd",instance="a",group="db"}', values: 2x30}
      - {series: 'vipd_group_primaries{job="vipd",instance="a",group="split"}', values: 1x30}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="a",group="split"}', values: 1x30}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="a",group="web"}', values: 1x30}
      - {series: 'vipd_group_primaries{job="vipd",instance="b",group="split"}', values: 1x30}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="b",group="split"}', values: 1x30}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="b",group="web"}', values: 1x30}
      - {series: 'vipd_group_primaries{job="vipd",instance="a",group="none"}', values: 0x30}
      - {series: 'vipd_group_checks_passing{job="vipd",instance="a",group="none"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdSeveralPrimaries}
      - eval_time: 20m
        alertname: VipdSeveralPrimaries
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd, group: "db"}
            exp_annotations:
              summary: "More than one host passes as the primary of group db."
              description: "Run vipd why db, and see which hosts take writes."
          - exp_labels: {severity: critical, job: vipd, group: "split"}
            exp_annotations:
              summary: "More than one host passes as the primary of group split."
              description: "Run vipd why split, and see which hosts take writes."
      - eval_time: 20m
        alertname: VipdNoHealthyHost
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd, group: "none"}
            exp_annotations:
              summary: "Every host fails the checks of group none."
              description: "Run vipd why none."

  - name: VipdFlapping
    interval: 1m
    input_series:
      - {series: 'vipd_group_moves_total{job="vipd",instance="a",group="web"}', values: 0+1x30}
      - {series: 'vipd_group_addresses_held{job="vipd",instance="a",group="web"}', values: 1x30}
      - {series: 'vipd_group_moves_total{job="vipd",instance="a",group="pool"}', values: 0x10 4x19}
      - {series: 'vipd_group_moves_total{job="vipd",instance="b",group="pool"}', values: 0x10 4x19}
      - {series: 'vipd_group_addresses_held{job="vipd",instance="a",group="pool"}', values: 8x30}
      - {series: 'vipd_group_addresses_held{job="vipd",instance="b",group="pool"}', values: 8x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdFlapping}
      - eval_time: 20m
        alertname: VipdFlapping
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, group: "web"}
            exp_annotations:
              summary: "The addresses of group web keep moving."
              description: "Run vipd events to see the causes."

  - name: VipdMemberMissing
    interval: 1m
    input_series:
      - {series: 'vipd_members{job="vipd",instance="a",state="dead"}', values: 1x30}
      - {series: 'vipd_members{job="other",instance="c",state="left"}', values: 1x30}
      - {series: 'vipd_members{job="other",instance="c",state="silent"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdMemberMissing}
      - eval_time: 20m
        alertname: VipdMemberMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd}
            exp_annotations:
              summary: "A member of the cluster does not answer gossip."
              description: "Run vipd doctor on any host."

  - name: VipdConflict
    interval: 1m
    input_series:
      - {series: 'vipd_conflicts_total{job="vipd",instance="a"}', values: 0x15 1x14}
      - {series: 'vipd_conflicts_total{job="vipd",instance="b"}', values: 3x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdConflict}
      - eval_time: 20m
        alertname: VipdConflict
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, instance: "a"}
            exp_annotations:
              summary: "a has met a second holder of its addresses."
              description: "Run vipd events and vipd doctor there."

  - name: VipdAddressesRemoved
    interval: 1m
    input_series:
      - {series: 'vipd_addresses_restored_total{job="vipd",instance="a"}', values: 0x15 1x14}
      - {series: 'vipd_addresses_restored_total{job="vipd",instance="b"}', values: 3x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdAddressesRemoved}
      - eval_time: 20m
        alertname: VipdAddressesRemoved
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, instance: "a"}
            exp_annotations:
              summary: "Another program removes vipd's addresses on a."
              description: "Run vipd doctor there."

  - name: VipdGossipDropped
    interval: 1m
    input_series:
      - {series: 'vipd_gossip_dropped_total{job="vipd",instance="a",reason="wrong-key"}', values: 0+20x30}
      - {series: 'vipd_gossip_dropped_total{job="vipd",instance="b",reason="stale"}', values: 0+20x30}
      - {series: 'vipd_gossip_dropped_total{job="vipd",instance="b",reason="wrong-key"}', values: 0x17 9x12}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdGossipDropped}
      - eval_time: 20m
        alertname: VipdGossipDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, instance: "a", reason: "wrong-key"}
            exp_annotations:
              summary: "a keeps dropping gossip: wrong-key."
              description: "Run vipd doctor there."

  - name: VipdReloadFailed
    interval: 1m
    input_series:
      - {series: 'vipd_config_last_reload_successful{job="vipd",instance="a"}', values: 0x30}
      - {series: 'vipd_config_last_reload_successful{job="vipd",instance="b"}', values: 0x10 1x19}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdReloadFailed}
      - eval_time: 20m
        alertname: VipdReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, instance: "a"}
            exp_annotations:
              summary: "The last reload on a failed, and so may the next start."
              description: "Run vipd check there, fix the file, and run vipd reload."

  - name: VipdNoBackend
    interval: 1m
    input_series:
      - {series: 'vipd_port_backends_up{job="vipd",instance="a",group="web",port="80",protocol="tcp"}', values: 0x30}
      - {series: 'vipd_port_backends_up{job="vipd",instance="a",group="web",port="53",protocol="udp"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdNoBackend}
      - eval_time: 20m
        alertname: VipdNoBackend
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd, group: "web", port: "80", protocol: "tcp"}
            exp_annotations:
              summary: "Port 80/tcp of group web has no backend."
              description: "Run vipd status to see why each one is out."

  - name: VipdBackendDown
    interval: 1m
    input_series:
      - {series: 'vipd_backend_up{job="vipd",instance="a",group="web",port="80",protocol="tcp",backend="192.0.2.13:80"}', values: 0x30}
      - {series: 'vipd_backend_up{job="vipd",instance="a",group="web",port="80",protocol="tcp",backend="192.0.2.14:80"}', values: 1x10 0x19}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdBackendDown}
      - eval_time: 20m
        alertname: VipdBackendDown
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, group: "web", port: "80", protocol: "tcp", backend: "192.0.2.13:80"}
            exp_annotations:
              summary: "Backend 192.0.2.13:80 of group web is out."
              description: "Run vipd status to see why."

  - name: VipdFailoverSlower
    interval: 1m
    input_series:
      - {series: 'vipd_failover_configured_seconds{job="vipd",instance="a"}', values: 0.3x50}
      - {series: 'vipd_failover_in_effect_seconds{job="vipd",instance="a"}', values: 1.1x50}
      - {series: 'vipd_failover_configured_seconds{job="vipd",instance="b"}', values: 0.3x50}
      - {series: 'vipd_failover_in_effect_seconds{job="vipd",instance="b"}', values: 0.3x30 0.6x19}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdFailoverSlower}
      - eval_time: 40m
        alertname: VipdFailoverSlower
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, instance: "a"}
            exp_annotations:
              summary: "Failover on a is slower than cluster.failover."
              description: "Run vipd status there. If the network is always this slow, raise cluster.failover."

  - name: VipdHostsDisagree
    interval: 1m
    input_series:
      - {series: 'vipd_problems{job="vipd",instance="a",kind="same-mac"}', values: 1x30}
      - {series: 'vipd_problems{job="vipd",instance="b",kind="same-mac"}', values: 1x30}
      - {series: 'vipd_problems{job="vipd",instance="a",kind="files-differ"}', values: _x15 1x14}
      - {series: 'vipd_problems{job="vipd",instance="a",kind="unhealthy"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdHostsDisagree}
      - eval_time: 20m
        alertname: VipdHostsDisagree
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, kind: "same-mac"}
            exp_annotations:
              summary: "The cluster has the problem same-mac."
              description: "Run vipd doctor on each host."

  - name: VipdBGPSessionDown
    interval: 1m
    input_series:
      - {series: 'vipd_bgp_session_up{job="vipd",instance="a",peer="10.0.1.1"}', values: 0x10}
      - {series: 'vipd_bgp_session_up{job="vipd",instance="a",peer="10.0.2.1"}', values: 1x3 0 0 1x5}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdBGPSessionDown}
      - eval_time: 5m
        alertname: VipdBGPSessionDown
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, instance: "a", peer: "10.0.1.1"}
            exp_annotations:
              summary: "The BGP session of a with 10.0.1.1 is down."
              description: "Run vipd doctor there."

  - name: VipdBGPSpeakerDown
    interval: 1m
    input_series:
      - {series: 'vipd_bgp_speaker_up{job="vipd",instance="a"}', values: 0x10}
      - {series: 'vipd_bgp_speaker_up{job="vipd",instance="b"}', values: 1x4 0 1x4}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdBGPSpeakerDown}
      - eval_time: 5m
        alertname: VipdBGPSpeakerDown
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, instance: "a"}
            exp_annotations:
              summary: "vipd-bgp does not run on a."
              description: "Run systemctl status vipd-bgp there."

  - name: VipdNotAdvertised
    interval: 1m
    input_series:
      - {series: 'vipd_problems{job="vipd",instance="a",kind="not-advertised"}', values: 1x10}
      - {series: 'vipd_problems{job="vipd",instance="b",kind="session-down"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdNotAdvertised}
      - eval_time: 5m
        alertname: VipdNotAdvertised
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd, instance: "a", kind: "not-advertised"}
            exp_annotations:
              summary: "a holds addresses that no router has been sent."
              description: "Run vipd doctor there."

  - name: VipdNoQuorum
    interval: 1m
    input_series:
      - {series: 'vipd_voters{job="vipd",cluster="lost",instance="a",state="ready"}', values: 1x10}
      - {series: 'vipd_voters{job="vipd",cluster="lost",instance="a",state="absent"}', values: 2x10}
      - {series: 'vipd_votes_needed{job="vipd",cluster="lost",instance="a"}', values: 2x10}
      - {series: 'vipd_voters{job="vipd",cluster="split",instance="b",state="ready"}', values: 1x10}
      - {series: 'vipd_votes_needed{job="vipd",cluster="split",instance="b"}', values: 2x10}
      - {series: 'vipd_voters{job="vipd",cluster="split",instance="c",state="ready"}', values: 2x10}
      - {series: 'vipd_votes_needed{job="vipd",cluster="split",instance="c"}', values: 2x10}
      - {series: 'vipd_voters{job="vipd",cluster="starting",instance="d",state="ready"}', values: 1x10}
      - {series: 'vipd_voters{job="vipd",cluster="starting",instance="d",state="waiting"}', values: 1x10}
      - {series: 'vipd_votes_needed{job="vipd",cluster="starting",instance="d"}', values: 2x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdNoQuorum}
      - eval_time: 5m
        alertname: VipdNoQuorum
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd, cluster: "lost"}
            exp_annotations:
              summary: "No host reaches a majority of the voters, so no group with a quorum is served."
              description: "Run vipd status to see which voters are missing."

  - name: VipdNoSpareVote
    interval: 1m
    input_series:
      - {series: 'vipd_problems{job="vipd",cluster="short",instance="a",kind="no-spare-vote"}', values: 1x10}
      - {series: 'vipd_problems{job="vipd",cluster="short",instance="b",kind="no-spare-vote"}', values: 1x10}
      - {series: 'vipd_problems{job="vipd",cluster="rebooted",instance="c",kind="no-spare-vote"}', values: 1x3 stale}
    alert_rule_test:
      - {eval_time: 3m, alertname: VipdNoSpareVote}
      - eval_time: 6m
        alertname: VipdNoSpareVote
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, cluster: "short"}
            exp_annotations:
              summary: "The loss of one more voter would stop the groups with a quorum."
              description: "Run vipd status to see which voters are missing."

  - name: VipdUnfencedHost
    interval: 1m
    input_series:
      - {series: 'vipd_problems{job="vipd",instance="a",kind="unfenced-host"}', values: 1x20}
      - {series: 'vipd_problems{job="vipd",instance="b",kind="unfenced-host"}', values: 1x20}
      - {series: 'vipd_problems{job="vipd",instance="b",kind="voter-unknown"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 0m, alertname: VipdUnfencedHost}
      - eval_time: 5m
        alertname: VipdUnfencedHost
        exp_alerts:
          - exp_labels: {severity: critical, job: vipd}
            exp_annotations:
              summary: "Hosts refuse to serve a group with a quorum, because another host could serve it without votes."
              description: "Run vipd status to see which host, and why."
      - eval_time: 16m
        alertname: VipdHostsDisagree
        exp_alerts:
          - exp_labels: {severity: warning, job: vipd, kind: "voter-unknown"}
            exp_annotations:
              summary: "The cluster has the problem voter-unknown."
              description: "Run vipd doctor on each host."
