# What OpenShift's restricted constraint, a hardening policy and a service mesh do to a pod, played by the API
# server's own admission policies. The proxy carries no traffic.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: assign-user}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - name: ours
      expression: "object.metadata.?labels.orValue({}).exists(key, key.startsWith('app.kubernetes.io/')) && !has(object.spec.securityContext.runAsUser)"
  reinvocationPolicy: Never
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >
          Object{spec: Object.spec{securityContext: Object.spec.securityContext{runAsUser: 1000710000, fsGroup: 1000710000}}}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: assign-user}
spec:
  policyName: assign-user
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: user-in-range}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - name: ours
      expression: "object.metadata.?labels.orValue({}).exists(key, key.startsWith('app.kubernetes.io/'))"
  validations:
    - expression: object.spec.securityContext.?runAsUser.orValue(0) == 1000710000
      message: "runAsUser: must be in the ranges: [1000710000, 1000719999]"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: user-in-range}
spec:
  policyName: user-in-range
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: harden-and-inject}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - name: ours
      expression: "object.spec.containers[0].name == 'spark'"
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >
          [
            JSONPatch{op: "add", path: "/spec/containers/0/securityContext/readOnlyRootFilesystem", value: true},
            JSONPatch{op: "add", path: "/spec/containers/0", value: Object.spec.containers{name: "proxy", image: "localhost/pause:1"}}
          ]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: harden-and-inject}
spec:
  policyName: harden-and-inject
