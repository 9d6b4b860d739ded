{{- $from := .Values.driver.from }}
{{- if not (has $from (list "host" "runtimeClass" "nri" "dra")) }}
{{- fail "driver.from must be host, runtimeClass, nri or dra" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/instance: {{ .Release.Name | quote }}}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpudoctor
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metricsPort | quote }}
        {{- if eq $from "nri" }}
        nvidia.cdi.k8s.io/container.gpudoctor: management.nvidia.com/gpu=all
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      hostPID: true  # to tell a job from a ghost
      hostNetwork: {{ .Values.hostNetwork }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- if eq $from "runtimeClass" }}
      runtimeClassName: {{ .Values.driver.runtimeClass | quote }}
      {{- else if eq $from "dra" }}
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: {{ .Release.Name }}}
      {{- end }}
      containers:
        - name: gpudoctor
          image: {{ required "Set image to one that you have built from the chart's Dockerfile" .Values.image | quote }}
          args:
            - hook
            - kubernetes
            - {{ printf "--interval=%v" .Values.interval | quote }}
            - {{ printf "--metrics=:%v" .Values.metricsPort | quote }}
            {{- if .Values.taint }}
            - --taint
            {{- end }}
            {{- if not (kindIs "invalid" .Values.maxNodes) }}
            - {{ printf "--max-nodes=%v" .Values.maxNodes | quote }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- if eq $from "host" }}
            {{- range .Values.driver.roots }}
            - {{ printf "--driver-root=/host%s" . | quote }}
            {{- end }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if eq $from "host" }}
            # The agent links the libraries there, so `kubectl exec ... gpudoctor check` has them too.
            - {name: LD_LIBRARY_PATH, value: /run/gpudoctor-driver}
            {{- else if eq $from "runtimeClass" }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          securityContext:
            privileged: true  # for the kernel's log, and for GPUs that it has not requested
            runAsUser: 0
          {{- $claims := eq $from "dra" | ternary (dict "claims" (list (dict "name" "gpus"))) dict }}
          resources: {{ merge $claims .Values.resources | toJson }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 60
            timeoutSeconds: 10
          volumeMounts:
            - {name: state, mountPath: /var/lib/gpudoctor}
            - {name: policy, mountPath: /etc/gpudoctor, readOnly: true}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            {{- if eq $from "host" }}
            # The operator mounts its driver after this pod has started, and again at an upgrade.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: /var/lib/gpudoctor, type: DirectoryOrCreate}
        - name: policy
          configMap: {name: {{ .Release.Name }}}
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" .Values.kubeletFolder | quote }}}
        - name: device-plugins  # the kubelet keeps it here, whatever its own folder is
          hostPath: {path: /var/lib/kubelet/device-plugins}
        - name: pod-logs
          hostPath: {path: /var/log/pods}
        {{- if eq $from "host" }}
        - name: host
          hostPath: {path: /}
        {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data: {{ empty .Values.policy | ternary dict (dict "policy.toml" .Values.policy) | toJson }}
{{- if eq $from "dra" }}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: {{ .Values.driver.deviceClass | quote }}
            allocationMode: All
            adminAccess: true
{{- end }}
