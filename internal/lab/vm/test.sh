#!/bin/bash
# test.sh [REGEXP [PACKAGE...]]: run the Go tests named TestVM..., from files with
# the build tag vm, as root in a guest. REGEXP picks among them as go test -run
# does. Each package gets a fresh guest, with VIPD_BINARY naming vipd and its
# testdata in the working folder. Fails if a test fails or skips, or if none ran.
# VM_TIMEOUT is the seconds that one guest may take, VM_CPUS its processors.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
cd "$here/../../.."
pattern=${1:-}
packages=("${@:2}")
[ ${#packages[@]} -gt 0 ] || packages=(./...)
top=${pattern%%/*}
subtests=${pattern#"$top"}

export VM_TIMEOUT=${VM_TIMEOUT:-1800}
image=$("$here/cached-image.sh")
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

go_for_guest() { CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go "$@"; }

# chosen_tests DIR prints the names of the tests to run there.
chosen_tests() {
	grep -lsZE '^//go:build .*\bvm\b' "$1"/*_test.go |
		xargs -0r grep -ohP '^func \KTestVM\w*' | grep -P -- "$top" || true
}

# build_first_release OUTDIR makes that commit's packages, with its own scripts, from git history.
build_first_release() {
	local commit
	commit=$(grep -m1 -oE '^[0-9a-f]{40}' internal/lab/compat/releases.txt)
	mkdir -p "$tmp/first" && git archive "$commit" | tar -x -C "$tmp/first" &&
		"$tmp/first/packaging/build.sh" "$1" 0.9.0 amd64
}

# copy_bird OUTDIR lends the guest this machine's BIRD, with its libraries. Both have one Debian release.
copy_bird() {
	local programs=(/usr/sbin/bird /usr/sbin/birdc)
	[ -x "${programs[0]}" ] || { echo "TestVMPackageBGP needs Debian's package bird2" >&2; return 1; }
	mkdir "$1" && cp "${programs[@]}" "$1" &&
		ldd "${programs[@]}" | grep -oP '=> \K/\S+' | grep -v '/libc\.so' | sort -u | xargs cp -t "$1"
}

# run_package DIR TESTS runs them in a guest of their own.
run_package() {
	local dir=$1 tests=$2 share=$tmp/share
	rm -rf "$share" && mkdir "$share" && ln "$tmp/vipd" "$share/vipd" || return
	go_for_guest test -c -tags vm -ldflags '-s -w' -o "$share/vm.test" "$dir" || return
	[ ! -d "$dir/testdata" ] || cp -rL "$dir/testdata" "$share/" || return
	if grep -q '^TestVMPackage' <<<"$tests"; then
		packaging/build.sh vipd "$share/old" 1.0.0 amd64 || return
		packaging/build.sh vipd "$share/new" 1.0.1 amd64 || return
		cp -r docs "$share/" || return # some tests do what the manual says
	fi
	if grep -qx TestVMPackageFirstRelease <<<"$tests"; then
		build_first_release "$share/first" || return
	fi
	if grep -qx TestVMPackageKube <<<"$tests"; then
		packaging/build.sh vipd-kube "$tmp/kube" 1.0.1 amd64 || return
		mv "$tmp"/kube/*.deb "$share/vipd-kube.deb" || return
	fi
	if grep -qx TestVMPackageBGP <<<"$tests"; then
		packaging/build.sh vipd-bgp "$tmp/bgp" 1.0.1 amd64 || return
		mv "$tmp"/bgp/*.deb "$share/vipd-bgp.deb" || return
		copy_bird "$share/bird" || return
	fi
	# The tests time out before the guest does, so that Go says which one hung.
	printf 'VIPD_BINARY=/share/vipd ./vm.test -test.v -test.timeout %ds -test.run %q\n' \
		$((VM_TIMEOUT * 9 / 10)) "^($(paste -sd'|' <<<"$tests"))\$$subtests" >"$tmp/script"
	"$here/run-in-vm.sh" "$image" "$share" "$tmp/script" | tee -a "$tmp/output"
}

dirs=$(go_for_guest list -e -tags vm -f '{{.Dir}}' "${packages[@]}")
GOOS=linux GOARCH=amd64 packaging/compile.sh "$tmp/vipd" devel -buildvcs=false
: >"$tmp/output"
status=0
while read -r dir; do
	tests=$(chosen_tests "$dir")
	[ -n "$tests" ] || continue
	name=.${dir#"$PWD"} began=$SECONDS result='ok  '
	echo "# $name, in a guest"
	run_package "$dir" "$tests" </dev/null || result=FAIL status=1
	printf '%s\t%s\t%ds\n' "$result" "$name" $((SECONDS - began))
done <<<"$dirs"

count() { grep -acE "^ *--- $1" "$tmp/output" || true; }
passed=$(count PASS) failed=$(count FAIL) skipped=$(count SKIP)
echo "guest: $passed passed, $failed failed, $skipped skipped"
if [ "$passed" -eq 0 ] || [ "$skipped" -gt 0 ] || grep -aq 'no tests to run' "$tmp/output"; then
	status=1
fi
exit $status
