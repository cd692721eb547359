package session

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"reflect"
	"time"

	"github.com/osrg/gobgp/v4/api"
	"github.com/osrg/gobgp/v4/pkg/apiutil"
	"github.com/osrg/gobgp/v4/pkg/config/oc"
	packet "github.com/osrg/gobgp/v4/pkg/packet/bgp"
	"github.com/osrg/gobgp/v4/pkg/server"
)

// engine is gobgp, with one peer, for one connection.
type engine struct {
	server  *server.BgpServer
	accept  chan net.Conn
	unwatch context.CancelFunc
	// listening gets a value when the peer is ready for its connection.
	listening chan struct{}
	router    netip.Addr
}

// startEngine returns an engine that must be stopped.
//
// StartBgp writes two global options of gobgp, which other engines read. The race detector reports
// that. It is harmless while every engine leaves the options for choosing routes at zero.
func startEngine(s Settings, router netip.Addr, log *slog.Logger) (*engine, error) {
	e := &engine{server: server.NewBgpServer(server.LoggerOption(log, nil)), accept: make(chan net.Conn), listening: make(chan struct{}, 1), router: router}
	doorErr := acceptFrom(e.server, e.accept)
	go e.server.Serve()
	ctx, unwatch := context.WithCancel(context.Background())
	e.unwatch = unwatch
	err := errors.Join(doorErr, e.server.StartBgp(ctx, &api.StartBgpRequest{Global: &api.Global{
		Asn: s.LocalASN, RouterId: s.RouterID.String(), ListenPort: -1,
		Families: []uint32{uint32(oc.AFI_SAFI_TYPE_IPV4_UNICAST.ToInt()), uint32(oc.AFI_SAFI_TYPE_IPV6_UNICAST.ToInt())},
	}}))
	if err == nil {
		err = e.server.WatchEvent(ctx, server.WatchEventMessageCallbacks{OnPeerUpdate: e.peerChanged}, server.WatchPeer())
	}
	if err == nil {
		err = e.server.AddPeer(ctx, &api.AddPeerRequest{Peer: peerFor(s, router)})
	}
	if err != nil {
		e.stop()
		return nil, err
	}
	return e, nil
}

// acceptFrom has a server take its connections from a channel, as it would from its own listener.
// gobgp exports no way to do that. Check this function when its version changes.
func acceptFrom(s *server.BgpServer, conns chan net.Conn) error {
	field := reflect.ValueOf(s).Elem().FieldByName("acceptCh")
	if !field.IsValid() || field.Type() != reflect.TypeOf(conns) {
		return errors.New("this version of gobgp has no acceptCh")
	}
	*(*chan net.Conn)(field.Addr().UnsafePointer()) = conns
	return nil
}

func peerFor(s Settings, router netip.Addr) *api.Peer {
	hold := uint64(s.HoldTime / time.Second)
	peer := &api.Peer{
		Conf:            &api.PeerConf{NeighborAddress: router.String(), PeerAsn: s.ASN},
		Transport:       &api.Transport{PassiveMode: true},
		Timers:          &api.Timers{Config: &api.TimersConfig{HoldTime: hold, KeepaliveInterval: hold / 3}},
		EbgpMultihop:    &api.EbgpMultihop{Enabled: s.Multihop > 0, MultihopTtl: uint32(s.Multihop)},
		GracefulRestart: &api.GracefulRestart{Enabled: s.restartsGracefully(), RestartTime: uint32(restartTime / time.Second)},
	}
	carry := func(afi api.Family_Afi) {
		peer.AfiSafis = append(peer.AfiSafis, &api.AfiSafi{
			Config:            &api.AfiSafiConfig{Family: &api.Family{Afi: afi, Safi: api.Family_SAFI_UNICAST}, Enabled: true},
			MpGracefulRestart: &api.MpGracefulRestart{Config: &api.MpGracefulRestartConfig{Enabled: s.restartsGracefully()}},
		})
	}
	if s.IPv4 {
		carry(api.Family_AFI_IP)
	}
	if s.IPv6 {
		carry(api.Family_AFI_IP6)
	}
	return peer
}

func (e *engine) peerChanged(event *apiutil.WatchEventMessage_PeerEvent, _ time.Time) {
	if event.Peer.State.SessionState == packet.BGP_FSM_ACTIVE {
		poke(e.listening)
	}
}

// begin starts the session. Routes that were added before are sent ahead of the End-of-RIB.
func (e *engine) begin(conn net.Conn) {
	<-e.listening
	e.accept <- conn
}

// change sends one UPDATE for a route whose attributes have changed.
func (e *engine) change(add, remove []*apiutil.Path) (err error) {
	if len(add) > 0 {
		_, err = e.server.AddPath(apiutil.AddPathRequest{Paths: add})
	}
	if len(remove) > 0 {
		err = errors.Join(err, e.server.DeletePath(apiutil.DeletePathRequest{Paths: remove}))
	}
	return err
}

// cease has the router drop the routes at once. gobgp then closes the connection.
func (e *engine) cease(why string) error {
	return e.server.ShutdownPeer(context.Background(), &api.ShutdownPeerRequest{Address: e.router.String(), Communication: why})
}

// stop sends a Cease too, unless the connection has been closed.
func (e *engine) stop() {
	e.unwatch()
	e.server.Stop()
}

func poke(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
