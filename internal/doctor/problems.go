package doctor

import (
	"net/netip"
	"slices"
	"strings"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/prose"
)

// advice is what doctor makes of one kind of the daemon's problems.
type advice struct {
	severity Severity
	kind     Kind
	// fix has the word GROUP where the subject's group goes.
	fix string
}

// foundByDoctor is the advice for a problem that a check of doctor's own reports.
var foundByDoctor = advice{}

// otherAdvice is for a kind that this release does not know.
var otherAdvice = advice{Warning, Daemon, "Remove the cause that it names; journalctl -u vipd has more. The daemon tries again by itself."}

const (
	ownAddressFix   = "Take the address out of the group, or give the host another address of its own. vipd never moves a host's own address."
	otherProgramFix = "Stop the program that put it there, or choose an address that nothing else has. If this is a move from keepalived, stop keepalived."
	inboundFix      = "It does answer doctor, so the fault may be on the way in: allow the gossip port, TCP and UDP, in this host's firewall, and run vipd doctor on that host."
	shortageFix     = "Raise the limit that it names, such as LimitNOFILE or TasksMax in the unit, or give the checks a longer interval or a shorter timeout. The daemon tries again by itself."
	lookThereFix    = " Run vipd doctor on that host, and vipd why GROUP on any."
)

// adviceFor has every kind of problem.
var adviceFor = map[problem.Kind]advice{
	problem.NoGossipAddress:   {Warning, Daemon, "Bring up the link to the peers, or correct cluster.bind and cluster.peers. A new cluster.bind needs systemctl restart vipd."},
	problem.LinksNotListed:    {Warning, Daemon, "See whether ip address works, and whether some program keeps changing links or routes. The daemon tries again by itself."},
	problem.LinkNotHeard:      {Warning, Daemon, "Remove the cause that it names. The daemon needs packet sockets: check its CAP_NET_RAW, its sandbox and its limit on open files. In a container, use a macvlan in place of an ipvlan. It tries again by itself."},
	problem.KernelStuck:       {Broken, Daemon, "See whether ip address hangs too, and look in dmesg for a blocked task or a faulty driver. If it lasts, reboot this host."},
	problem.RemovalFailed:     {Broken, Daemon, "Remove the cause that it names, or delete the address with ip address del. The daemon tries again by itself, and the address ends with its lease."},
	problem.RenewalFailed:     {Broken, Daemon, "Remove the cause that it names; journalctl -u vipd has more. The daemon tries again by itself. An address that is not renewed ends with its lease."},
	problem.FenceFailed:       {Broken, Daemon, "Remove the cause that it names, such as a missing kernel module; journalctl -u vipd has more. The daemon tries again by itself. Until then this host cannot serve a group with a quorum."},
	problem.ReloadFailed:      {Broken, NotReloaded, "Fix what vipd check --start reports, then run vipd reload."},
	problem.RestartNeeded:     {Warning, NotReloaded, "Run systemctl restart vipd. With systemd 244 or later, no address moves."},
	problem.StateNotRead:      {Warning, Daemon, "Let root read and write the state file and its folder, then run systemctl restart vipd. Until then a drain does not outlast a restart."},
	problem.StateTooNew:       {Warning, Daemon, "Install the later release again, or move the file aside and run systemctl restart vipd. Until then a drain does not outlast a restart."},
	problem.StateWasCorrupt:   {Warning, Daemon, "If this host should be drained, run vipd drain again. The warning ends at the next restart of the daemon."},
	problem.StateNotWritten:   {Warning, Daemon, "Make room on the disk, or let root write the state folder. Until then a drain does not outlast a restart. The daemon tries again by itself."},
	problem.HistoryNotWritten: {Warning, Daemon, "Make room on the disk, or let root write the folder history in the state folder. It is safe to delete that folder. The daemon tries again by itself."},
	problem.EgressFailed:      {Warning, Daemon, "Remove the cause that it names, such as a route or a rule, or turn the group's egress off. The daemon tries again by itself."},
	problem.ChecksHeldUp:      {Warning, Daemon, shortageFix},
	problem.NotDefended:       {Warning, Daemon, "Remove the cause that it names. The daemon needs raw sockets: check its CAP_NET_RAW, its sandbox and its limit on open files. Then run vipd reload."},
	problem.RouteFailed:       {Broken, Daemon, "Correct the group's routes or rules and run vipd reload, or bring up the link that the route needs. For a routed address, keep other programs from changing the link vipd-route. If the group is on two hosts, repair the network between them. The daemon tries again by itself."},
	problem.RoutesLost:        {Broken, Daemon, "List them under the group's routes and run vipd reload, so that they come and go with the address. Or give the link an address of its own, and add them again."},
	problem.VirtualMACFailed:  {Broken, Link, "Remove the cause that it names, or let the daemon write /proc/sys/net. The daemon tries again by itself."},
	problem.BulkNotAnswered:   {Broken, Link, fixBulk},
	problem.BulkNotPrepared:   {Warning, Link, fixBulk},
	problem.BulkNotUsed:       {Warning, Link, fixBulk},
	problem.ControlNotShared:  {Warning, Daemon, "Create the group, or correct control.group and run vipd reload. If it names a folder, let the group enter that. The daemon tries again by itself."},
	problem.MetricsNotServed:  {Warning, Daemon, "If the port is in use, stop the program that has it. Otherwise change metrics.listen and run vipd reload. The daemon tries again by itself."},
	problem.DNSNotServed:      {Warning, Daemon, "If the port is in use, stop the program that has it. Otherwise change dns.listen and run vipd reload. The daemon tries again by itself."},
	problem.FileWarning:       {Warning, BadFile, "That is about the file as the daemon last read it. Run vipd check, then vipd reload."},
	problem.DiscoveryFailed:   foundByDoctor,
	problem.PeersUnresolved:   foundByDoctor,

	problem.PeerWrongKey:       {Warning, WrongKey, "Give both hosts the same cluster.key and run vipd reload, or take that host out of cluster.peers."},
	problem.PeerOtherCluster:   {Warning, OtherCluster, "Give both hosts the same cluster.name and restart vipd, or take that host out of cluster.peers."},
	problem.PeerRefuses:        {Broken, PeerStopped, stoppedFix},
	problem.PeerSilent:         {Broken, GossipBlocked, "Allow the gossip port, TCP and UDP, in the firewalls of both hosts, and run vipd doctor on that one. If its daemon is frozen, restart it."},
	problem.PeerUnreachable:    {Broken, Unreachable, "Check that it is up, and that the gossip port, TCP and UDP, is open between the hosts. If it is gone for good, use vipd forget."},
	problem.PeerForgotten:      {Warning, Unreachable, "Take it out of cluster.peers, and run vipd reload. If it is to be a member again, start vipd there."},
	problem.GossipWrongKey:     {Warning, WrongKey, "Give that host this cluster's key, or take this host out of its cluster.peers."},
	problem.GossipOtherCluster: {Warning, OtherCluster, "Give that host this cluster's name, or take this host out of its cluster.peers."},
	problem.SameName:           {Broken, SameName, "Change the host name or node.name on all but one, and run vipd reload there."},
	problem.FilesDiffer:        {Broken, FilesDiffer, "Put the same file on all hosts, and run vipd reload on each. Only node, priorities, links, hooks and the targets of checks may differ."},
	problem.SameMAC:            {Broken, Link, "Give each host its own MAC. A cloned machine may keep one in its network settings, or derive it from /etc/machine-id. Ipvlans on one parent share its MAC, so use macvlans."},
	problem.RecordStale:        {Broken, GossipBlocked, "Its small packets arrive and its larger ones do not. Run vipd doctor on that host, check the MTU between the two, and open the gossip port for TCP too."},
	problem.FailoverSlower:     {Warning, Daemon, "If a link is full, relieve it: the warning ends some minutes later. If the network is always this slow, set cluster.failover on all hosts to the time that vipd status shows, and run vipd reload."},

	problem.OwnAddress:        {Broken, AddressInUse, ownAddressFix},
	problem.OtherProgram:      {Broken, AddressInUse, otherProgramFix},
	problem.ReservedAddress:   {Broken, Subnet, "No host can use a subnet's network or broadcast address. Choose another address in the file, or correct the subnet's prefix length, and run vipd reload."},
	problem.OtherVipdHolds:    {Broken, Stranger, "If that host belongs in this cluster, fix its gossip. If not, take the address out of one of the two clusters."},
	problem.MemberAnswers:     {Broken, AddressInUse, memberAnswersFix},
	problem.StrangerAnswers:   {Broken, Stranger, strangerFix},
	problem.StrangerAnnounces: {Broken, Stranger, strangerFix},
	problem.NoHolder:          {Broken, UnfitHost, "vipd why ADDRESS shows what each host is waiting for. Run vipd doctor and journalctl -u vipd on those that are eligible."},
	problem.KeepsMoving:       {Warning, UnfitHost, "vipd events gives each move's cause. Fix the check or link that keeps failing, or raise the check's fall or cluster.failover."},

	problem.NoHostSelected:    foundByDoctor,
	problem.NoHostEligible:    foundByDoctor,
	problem.NoHostHealthy:     {Broken, UnfitHost, "vipd why GROUP shows what is against each host: a check that fails, or an address that the host cannot take. Fix that on at least one."},
	problem.NoPrimary:         {Broken, NoCandidate, "Start or promote the database on one host. If it has a primary, vipd why GROUP shows why that host's check fails."},
	problem.SeveralPrimaries:  {Broken, UnfitHost, "If several hosts take writes, stop all but one now: vipd leaves the addresses where they are, and is no fence. Otherwise use a check that only the primary passes."},
	problem.TooFewAddresses:   {Warning, UnfitHost, "Add addresses to the group, or select fewer hosts."},
	problem.HookFailed:        {Warning, Hook, "Fix the command, and run it by hand: vipd does not run it again until the next move. This warning stays until a hook of the group succeeds here."},
	problem.NotifyFailed:      {Warning, Hook, "Repair that entry of notify, or its receiver, and try it with vipd notify-test. The daemon tries again by itself."},
	problem.ChecksDiffer:      {Warning, FilesDiffer, "Give the group the same kinds of check on all its hosts, and run vipd reload. A host that lacks a check keeps the addresses when that service fails."},
	problem.PriorityUnmatched: {Warning, BadFile, "Write the name as vipd status shows it, or take it out of the group's priority, and run vipd reload. If that host is yet to join, start it."},

	problem.NoLinkOnSubnet:  {Warning, UnfitHost, "Give the host a link on that subnet, or name a link in the group's interface." + lookThereFix},
	problem.NoSuchLink:      {Warning, UnfitHost, "Create the link, or correct the group's interface." + lookThereFix},
	problem.LinkDown:        {Warning, UnfitHost, "Bring the link up, and check its cable and switch port." + lookThereFix},
	problem.Disconnected:    {Warning, UnfitHost, "Check the link's switch port and VLAN." + lookThereFix},
	problem.NoSession:       {Warning, UnfitHost, "Start vipd-bgp, or fix the sessions that vipd status shows as down." + lookThereFix},
	problem.Unhealthy:       {Warning, UnfitHost, "Fix the service that the check looks at." + lookThereFix},
	problem.HeldBack:        {Warning, UnfitHost, "This ends by itself once the host stays healthy. To learn why its checks keep failing, see journalctl -u vipd there."},
	problem.BackingOff:      {Warning, UnfitHost, "Find out why the service that on_acquire starts has failed there. If it only starts slowly, raise the check's grace. The host tries again by itself." + lookThereFix},
	problem.PriorityLowered: {Warning, UnfitHost, "Fix what the weighted check looks at. Until then the host serves only if no other ranks higher." + lookThereFix},
	problem.CannotAdd:       {Warning, UnfitHost, "Remove the cause that it names. The daemon tries again by itself." + lookThereFix},

	problem.NoQuorum:       {Broken, Quorum, "Bring back the voters that it names, or the network to them. The service then returns by itself. vipd forget does not make the majority smaller: only cluster.voters does."},
	problem.NoSpareVote:    {Warning, Quorum, "Bring back the voters that it names, or the network to them, and stop no other voter until then. Replace one that is gone for good in cluster.voters: take it out on every host, then add the new one."},
	problem.TooFewVotes:    {Warning, Quorum, "Repair the network between that host and the voters, and compare its cluster.voters with theirs." + lookThereFix},
	problem.UnfencedHost:   {Broken, Unfenced, "Give every host of GROUP a release with quorum, the same cluster.voters and quorum: true, and run vipd reload there. Or drain or stop the host that lacks them. If it is dead, make sure that it stays off, and use vipd forget."},
	problem.VoterUnknown:   {Warning, Voters, "Write the name or address as vipd status shows it, and run vipd reload on every host. If that host is yet to join, start it."},
	problem.VoterAmbiguous: {Warning, Voters, "Give each host its own node.name, list each voter once, and run vipd reload. If one of those hosts is gone for good, use vipd forget."},
	problem.VoterNotVoting: {Warning, Voters, "Give that host a release with quorum and the same cluster.voters, and run vipd reload there. A witness needs no group."},
	problem.VotersDiffer:   {Warning, Voters, "Put the same cluster.voters on all hosts, and run vipd reload on each. Add or remove only one voter at a time."},

	problem.SpeakerMissing: {Broken, Speaker, startSpeakerFix},
	problem.SpeakerTrouble: {Warning, Speaker, "Remove the cause that it names; journalctl -u vipd-bgp has more. It tries again by itself."},
	problem.SessionDown:    {Warning, Session, "See journalctl -u vipd-bgp, and the router's log. vipd-bgp tries again by itself."},
	problem.NotAdvertised:  {Broken, Speaker, "See whether ip route show table all has the address, and what journalctl -u vipd-bgp says. Until it is repaired, drain this host."},

	problem.CompanionMissing:    {Warning, Daemon, "Install vipd-kube and run systemctl enable --now vipd-kube. If this host is never to serve Services, give the pool a role that it does not have."},
	problem.CompanionTrouble:    {Warning, Daemon, "Remove the cause that it names; journalctl -u vipd-kube has more. It tries again by itself, and failover does not need it."},
	problem.KubernetesNotStored: {Warning, Daemon, "Make room on the disk, or let root write the state folder, and see that vipd-kube runs. The daemon tries again by itself."},
	problem.ServicePending:      {Warning, Daemon, "Do what it says. vipd-kube then serves the Service by itself."},
	problem.NoEndpoint:          {Warning, NoBackend, "Run a ready pod of the Service on a host of its pool, and vipd-kube on each such host. Or set externalTrafficPolicy: Cluster."},

	problem.BackendNotMovable:    {Warning, BadFile, "Give the group mode together and an address on the backend's subnet, and run vipd reload. Until then a move resets that backend's connections."},
	problem.ConnectionsNotCopied: {Warning, GossipBlocked, "Open the gossip port for TCP between the hosts, and run vipd doctor on the standby. Or set the group's connections to leave. The daemon tries again by itself."},
	problem.GatewayMasquerades:   {Warning, Daemon, "In the firewall of each host, replace masquerade with snat to the group's outside address."},
	problem.TooManyConnections:   {Warning, Daemon, "Share the clients among more clusters, or accept that a move leaves the newest connections to time out. To end the warning, set the busiest group's connections to leave."},
	problem.ConnectionsFailed:    {Warning, Daemon, "Remove the cause that it names, such as a missing kernel module, or set the group's connections to leave. The daemon tries again by itself."},

	problem.NoLiveBackend:          {Broken, NoBackend, "Start the backends. vipd status shows why each one is out."},
	problem.BackupInUse:            {Warning, NoBackend, "Start the port's other backends. vipd status shows why each one is out."},
	problem.IPVSServiceTaken:       {Warning, Daemon, "Stop the program that made the service, such as keepalived or kube-proxy, and delete the service with ipvsadm. vipd then takes the port by itself."},
	problem.PersistenceUnsupported: {Warning, Daemon, "Set balancer.engine to nftables and restart vipd, or take persistence off the port."},
	problem.PortsInVRF:             {Broken, Link, "Take the link out of the VRF, or take the ports off the group and run vipd reload. Until then, drain this host if another can serve."},
	problem.ForwardingFailed:       {Broken, Daemon, "Remove the cause that it names, such as a missing kernel module; journalctl -u vipd has more. The daemon tries again by itself."},
	problem.SysctlNotSet:           {Warning, Daemon, "Set that sysctl yourself, or let the daemon write /proc/sys/net."},
	problem.ModulesUnused:          {Warning, Daemon, "Install the kernel's IPVS modules, or take balancer.modules out of this host's file."},
	problem.PortChecksHeldUp:       {Warning, Daemon, shortageFix},
	problem.CountersIncomplete:     {Warning, Daemon, "Forwarding is not affected. If it lasts, remove the cause that it names."},

	problem.Unknown: otherAdvice,
}

// relay turns one of the daemon's problems into a finding.
func (e *exam) relay(p problem.Problem) {
	a, known := adviceFor[p.Kind]
	if !known {
		a = otherAdvice
	}
	if a == foundByDoctor || e.reported(p) {
		return
	}
	switch p.Kind {
	case problem.PeerRefuses, problem.PeerSilent, problem.PeerUnreachable:
		if isAbout(p, e.workingPeers) {
			a = advice{Broken, GossipBlocked, inboundFix}
		}
	case problem.SpeakerMissing:
		a = e.speakerAdvice(a)
	case problem.SessionDown:
		a = e.sessionAdvice(a, p)
	}
	e.add(a.severity, a.kind, p.Text, strings.ReplaceAll(a.fix, "GROUP", p.Group()))
}

// reported says whether a finding of doctor's own covers a problem.
func (e *exam) reported(p problem.Problem) bool {
	switch p.Kind {
	case problem.PeerWrongKey, problem.PeerOtherCluster, problem.PeerRefuses, problem.PeerSilent, problem.PeerUnreachable:
		return isAbout(p, e.failedPeers)
	case problem.OtherVipdHolds, problem.MemberAnswers, problem.StrangerAnswers, problem.StrangerAnnounces:
		return isAbout(p, e.wronglyAnswered)
	case problem.NoLinkOnSubnet, problem.NoSuchLink, problem.LinkDown:
		return e.foundLinkFault(p)
	case problem.NoGossipAddress:
		return e.NoGossip != nil
	case problem.FileWarning: // doctor has read the file too, and may have had the very same warning
		return slices.ContainsFunc(e.fileWarnings, func(own string) bool { return prose.Sentence(own) == p.Text })
	}
	return false
}

// isAbout says whether a problem's subject is some of addrs, and nothing else.
func isAbout(p problem.Problem, addrs []netip.Addr) bool {
	subject, among := p.Addresses(), election.NewSet(addrs...)
	return len(subject) > 0 && !slices.ContainsFunc(subject, func(a netip.Addr) bool { return !among.Contains(a) })
}

// foundLinkFault says whether doctor has seen the same fault in this host's links.
func (e *exam) foundLinkFault(p problem.Problem) bool {
	sameFault := func(o election.Offer) bool { return problem.Kind(o.Reason.Code) == p.Kind }
	return slices.ContainsFunc(e.Groups, func(g election.GroupRecord) bool {
		return p.Subject == problem.OfGroupOn(g.Name, e.status.Node) && slices.ContainsFunc(g.Offers, sameFault)
	})
}
