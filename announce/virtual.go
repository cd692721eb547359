package announce

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"vipd/election"
)

// An announcement for a virtual MAC is from that MAC, both in its packet and in its frame.
// So nothing in it would tell two hosts apart, and the sender signs it with its own MAC. In
// ARP the signature is in the padding after the packet. In NDP it is a nonce, followed by
// signatureMark as another. Kernels ignore both.
var signatureMark = []byte("vipd\x00\x03")

const (
	arpLen       = 28
	optionLen    = 8 // of a nonce with six bytes
	minFrameLen  = 60
	rarpRequest  = 3          // RFC 903
	linkLayerOff = 0xffe00000 // SKF_LL_OFF: where a filter finds the frame's own header
)

func signARP(packet []byte, own election.MAC) []byte {
	return slices.Concat(packet, own[:], signatureMark)
}

// signerOfARP returns the MAC with which a packet is signed, or zero.
func signerOfARP(b []byte) election.MAC {
	if len(b) < arpLen+6 || !bytes.HasPrefix(b[arpLen+6:], signatureMark) {
		return election.MAC{}
	}
	return election.MAC(b[arpLen:])
}

// signerOfNDP does the same for an advertisement's options.
func signerOfNDP(options []byte) election.MAC {
	if len(options) < 2*optionLen || !bytes.HasSuffix(options, signatureMark) {
		return election.MAC{}
	}
	return election.MAC(options[len(options)-optionLen-6:])
}

// withSigner makes a signed announcement come from its signer.
func withSigner(f election.Frame, signer election.MAC) election.Frame {
	if f.Kind == election.Announcement && !signer.IsZero() {
		f.Virtual, f.Peer = f.Peer, signer
	}
	return f
}

// reminder is a RARP request from mac about itself. Hypervisors send the same after a guest
// has moved, so switches expect it. It changes no cache, and no limit on ARP counts it.
func reminder(mac election.MAC) []byte {
	var noAddress [4]byte
	header := []byte{0, unix.ARPHRD_ETHER, unix.ETH_P_IP >> 8, unix.ETH_P_IP & 0xff, 6, 4, 0, rarpRequest}
	return wholeFrame(broadcast, mac, unix.ETH_P_RARP, slices.Concat(header, mac[:], noAddress[:], mac[:], noAddress[:]))
}

func wholeFrame(to, from election.MAC, protocol uint16, packet []byte) []byte {
	frame := slices.Concat(to[:], from[:], binary.BigEndian.AppendUint16(nil, protocol), packet)
	return append(frame, make([]byte, max(minFrameLen-len(frame), 0))...)
}

// acceptSentTo makes a filter accept the frames for any of the MACs. The last four bytes
// tell enough: the election drops a frame about an address that is not on the link.
func acceptSentTo(macs []election.MAC) (prog []bpf.Instruction) {
	if len(macs) > 0 {
		prog = append(prog, bpf.LoadAbsolute{Off: linkLayerOff + 2, Size: 4})
	}
	for _, mac := range macs {
		prog = append(prog, bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(mac[2:]), SkipFalse: 1}, accept)
	}
	return prog
}

// useVirtualMACs makes p able to send from the MACs.
func (p *port) useVirtualMACs(link int, macs []election.MAC) (err error) {
	if len(macs) > 0 && p.framer == nil {
		p.framer, err = openFramer(link)
	}
	return err
}
