# RBAC cannot name a namespace that does not exist yet. This policy stops Rollcall from using the pipeline's permissions on
# Deployments, Secrets, PersistentVolumeClaims and its two roles in any other namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: rollcall-pipeline
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: ["", apps, rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [deployments, persistentvolumeclaims, rolebindings, secrets]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: by-rollcall
      expression: request.userInfo.username == 'system:serviceaccount:rollcall-system:rollcall'
  validations:
    - expression: >-
        request.namespace == 'rollcall-pipeline' || request.resource.resource == 'rolebindings' &&
        (object == null || !object.roleRef.name.startsWith('rollcall-pipeline-') || object.roleRef.kind == 'Role')
      message: Rollcall may do this only in the namespace rollcall-pipeline
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: rollcall-pipeline
spec:
  policyName: rollcall-pipeline
  validationActions: [Deny]
