package manpage

import _ "embed"

// speakerClosing is the sections of vipd-bgp(8) that the guide does not have.
//
//go:embed speaker.md
var speakerClosing string

// Speaker returns vipd-bgp(8), given the text of docs/bgp.md.
func Speaker(guide string, release Release) []byte {
	return render("VIPD-BGP", 8, release,
		"## NAME\n\nvipd-bgp - announce vipd's routed addresses to routers\n\n"+
			"## SYNOPSIS\n\n**vipd-bgp** \\[*flags*]\n\n"+
			"## DESCRIPTION\n"+withoutTitle(guide)+"\n"+speakerClosing)
}
