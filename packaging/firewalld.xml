<?xml version="1.0" encoding="utf-8"?>
<service>
  <short>vipd</short>
  <description>Gossip between the hosts of a vipd cluster, which keeps virtual IP addresses on healthy hosts.</description>
  <port protocol="tcp" port="7947"/>
  <port protocol="udp" port="7947"/>
</service>
