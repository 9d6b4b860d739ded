{{- if .Values.admissionPolicy }}
{{- $name := printf "%s-%s" .Release.Namespace .Release.Name }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
spec:
  matchConstraints:
    resourceRules:
      - operations: [UPDATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: the-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  variables:
    - name: both
      expression: "[oldObject, object]"
    - name: taints
      expression: >-
        variables.both.map(node, node.spec.?taints.orValue([])
          .filter(one, one.key != "gpudoctor/unhealthy" || one.effect != "NoSchedule"))
    - name: conditions
      expression: >-
        variables.both.map(node, node.status.?conditions.orValue([]).filter(one, one.type != "GpuUnhealthy"))
  validations:
    # A pod's token names its node. One that an administrator has made by hand does not.
    - expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
          .all(name, name == object.metadata.name)
      message: the agent may change only the node that it runs on
    - expression: variables.taints[0] == variables.taints[1]
      message: the agent may change only its own NoSchedule taint
    - expression: variables.conditions[0] == variables.conditions[1]
      message: the agent may change only its own condition
    - expression: >-
        oldObject.metadata.?labels == object.metadata.?labels &&
        oldObject.metadata.?annotations == object.metadata.?annotations &&
        oldObject.metadata.?ownerReferences == object.metadata.?ownerReferences &&
        oldObject.spec.?unschedulable == object.spec.?unschedulable &&
        oldObject.status.?addresses == object.status.?addresses &&
        oldObject.status.?allocatable == object.status.?allocatable &&
        oldObject.status.?capacity == object.status.?capacity
      message: the agent may change only its taint and its condition
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
