#!/bin/sh
# Prints a kubeconfig for the account that rbac.yaml makes. After an error it
# prints nothing on standard output.
set -euf

usage='usage: kubeconfig.sh https://ADDRESS:PORT >vipd.kubeconfig

The argument is the URL of the API server, as the nodes reach it. Run this as
the administrator of the cluster, after kubectl apply -f rbac.yaml.

  KUBECTL   the command to use in place of kubectl, such as "k3s kubectl"
  WAIT      how many seconds to wait for the token (30)'

kubectl=${KUBECTL:-kubectl}
patience=${WAIT:-30}

fail() {
	printf 'kubeconfig.sh: %s\n' "$*" >&2
	exit 1
}

# secret KEY prints one value of the Secret, in base64, or nothing if it has none.
secret() {
	# shellcheck disable=SC2086 # the command may have several words
	$kubectl get secret vipd-kube --namespace vipd --request-timeout 10s --output "jsonpath={.data.$1}" ||
		fail "cannot read the Secret vipd/vipd-kube. Apply rbac.yaml first, and run this as the cluster's administrator."
}

case $#:${1:-} in
1:-h | 1:--help)
	printf '%s\n' "$usage"
	exit 0
	;;
1:*[[:space:]\"\\]*) fail "the URL has a space, a quote or a backslash: $1" ;;
1:https://?*) server=$1 ;;
1:*) fail "the argument must be a URL such as https://192.0.2.10:6443, not \"$1\"" ;;
*)
	printf '%s\n' "$usage" >&2
	exit 2
	;;
esac
case $patience in
*[!0-9]* | 0?*) fail "WAIT must be a number of seconds, not \"$patience\"" ;;
esac
command -v "${kubectl%% *}" >/dev/null ||
	fail "${kubectl%% *} is not installed. Set KUBECTL to the command to use, such as KUBECTL=\"k3s kubectl\"."

deadline=$(($(date +%s) + patience))
while :; do
	encoded=$(secret token)
	[ -z "$encoded" ] || break
	[ "$(date +%s)" -lt "$deadline" ] ||
		fail "the Secret vipd/vipd-kube has no token after $patience s. kube-controller-manager fills it in: see that it runs."
	sleep 1
done
token=$(printf %s "$encoded" | base64 -d)

authority=$(secret 'ca\.crt')
[ -n "$authority" ] ||
	fail "the Secret vipd/vipd-kube has no ca.crt. Give kube-controller-manager --root-ca-file."

cat <<END
apiVersion: v1
kind: Config
clusters:
  - name: kubernetes
    cluster:
      server: "$server"
      certificate-authority-data: $authority
users:
  - name: vipd-kube
    user:
      token: $token
contexts:
  - name: vipd-kube
    context:
      cluster: kubernetes
      user: vipd-kube
      namespace: vipd
current-context: vipd-kube
END
