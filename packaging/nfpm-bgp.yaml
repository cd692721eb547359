# The deb and the rpm of vipd-bgp. They are made as those of nfpm.yaml are.
name: vipd-bgp
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: net
priority: optional
maintainer: unset
description: |-
  BGP speaker for the routed addresses of vipd
  vipd-bgp runs beside vipd on hosts that have no BGP daemon of their own.
  It announces the addresses that the host holds to its routers, and
  installs nothing that they send.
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
  - {src: root/usr/bin/vipd-bgp, dst: /usr/bin/}
  - {src: root/usr/lib/systemd/system/vipd-bgp.service, dst: /usr/lib/systemd/system/}
  - {src: root/usr/share/man/man8/vipd-bgp.8.gz, dst: /usr/share/man/man8/}
  - {src: changelog.gz, dst: /usr/share/doc/vipd-bgp/, packager: deb}
  - {src: packaging/lintian-overrides-bgp, dst: /usr/share/lintian/overrides/vipd-bgp, packager: deb, file_info: {mode: 0644}}
