# RBAC cannot exclude a namespace from a ClusterRoleBinding. This policy stops Rollcall from writing in kube-system, which
# its controllers do not watch. Remove the policy if you name kube-system in --watch-namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rollcall-kube-system
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: kube-system}
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"], operations: ["*"], scope: Namespaced}
    # Rollcall may be installed in kube-system, and then has its Lease there.
    excludeResourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: ["*"]}
  matchConditions:
    - name: by-rollcall
      expression: request.userInfo.username == 'system:serviceaccount:rollcall-system:rollcall'
  validations:
    - expression: "false"
      message: Rollcall may not change anything in the namespace kube-system
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rollcall-kube-system
spec:
  policyName: rollcall-kube-system
  validationActions: [Deny]
