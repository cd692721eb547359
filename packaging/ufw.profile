[vipd]
title=vipd gossip
description=Gossip between the hosts of a vipd cluster, which keeps virtual IP addresses on healthy hosts.
ports=7947/tcp|7947/udp
