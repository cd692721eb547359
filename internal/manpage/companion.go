package manpage

import _ "embed"

// companionClosing is the sections of vipd-kube(8) that the guide does not have.
//
//go:embed companion.md
var companionClosing string

// Companion returns vipd-kube(8), given the text of docs/kubernetes.md.
func Companion(guide string, release Release) []byte {
	return render("VIPD-KUBE", 8, release,
		"## NAME\n\nvipd-kube - give Kubernetes Services their addresses, from vipd\n\n"+
			"## SYNOPSIS\n\n**vipd-kube** \\[*flags*]\n\n"+
			"## DESCRIPTION\n"+withoutTitle(guide)+"\n"+companionClosing)
}
