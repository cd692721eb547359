# The account of vipd-kube, and all that it may do. Apply this once for each
# Kubernetes cluster, then make its kubeconfig with kubeconfig.sh.
apiVersion: v1
kind: Namespace
metadata:
  name: vipd
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vipd-kube
  namespace: vipd
---
# Kubernetes puts a token in this Secret. It is valid until the Secret is deleted.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: vipd-kube
  namespace: vipd
  annotations:
    kubernetes.io/service-account.name: vipd-kube
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vipd-kube
rules:
  # To know the Services, and the labels of its Node.
  - apiGroups: [""]
    resources: [services, nodes]
    verbs: [list, watch]
  # To know where a Service has a ready endpoint.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # To give a Service its address.
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  # To say why a Service has none.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vipd-kube
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: vipd-kube
subjects:
  - kind: ServiceAccount
    name: vipd-kube
    namespace: vipd
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vipd-kube
  namespace: vipd
rules:
  # To choose the one vipd-kube that gives out addresses.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vipd-kube
  namespace: vipd
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: vipd-kube
subjects:
  - kind: ServiceAccount
    name: vipd-kube
    namespace: vipd
