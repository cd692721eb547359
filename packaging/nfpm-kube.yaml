# The deb and the rpm of vipd-kube. They are made as those of nfpm.yaml are.
name: vipd-kube
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: net
priority: optional
maintainer: unset
description: |-
  addresses for Kubernetes Services of type LoadBalancer, from vipd
  vipd-kube runs beside vipd on the nodes of a Kubernetes cluster. It gives
  each Service of type LoadBalancer an address from a pool that vipd holds.
  Failover needs neither vipd-kube nor the API server.
rpm:
  buildhost: localhost
  compression: gzip
deb:
  compression: gzip
overrides:
  deb:
    depends: ["vipd (>= ${VERSION})"]
  rpm:
    depends: ["vipd >= ${VERSION}"]
scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh
  postremove: postremove.sh
contents:
  - {src: root/usr/bin/vipd-kube, dst: /usr/bin/}
  - {src: root/usr/lib/systemd/system/vipd-kube.service, dst: /usr/lib/systemd/system/}
  - {src: root/usr/share/man/man8/vipd-kube.8.gz, dst: /usr/share/man/man8/}
  - {src: root/usr/share/vipd-kube, dst: /usr/share/vipd-kube, type: tree}
  - {src: changelog.gz, dst: /usr/share/doc/vipd-kube/, packager: deb}
  - {src: packaging/lintian-overrides-kube, dst: /usr/share/lintian/overrides/vipd-kube, packager: deb, file_info: {mode: 0644}}
