# Build it from the Dockerfile here, and push it to your own registry.
image: ""
imagePullSecrets: []

# Without the taint, a faulty node gets only a condition and an event.
taint: false
# The most nodes to taint. The default is a tenth of the GPU nodes, and at least 2.
maxNodes: null
# Only log what it would do.
dryRun: false
interval: 1m
# The text of a policy file.
policy: ""

driver:
  # How the pod gets the driver's libraries:
  #   host          from the node's files, which works even where a broken GPU stops NVIDIA's runtime
  #   runtimeClass  from NVIDIA's container runtime
  #   nri           from the GPU Operator in its NRI mode
  #   dra           through a claim with adminAccess
  from: host
  # For host. The first that has the libraries counts: the GPU Operator's, GKE's, the system's.
  roots: [/run/nvidia/driver, /home/kubernetes/bin/nvidia, /]
  runtimeClass: nvidia
  deviceClass: gpu.nvidia.com

kubeletFolder: /var/lib/kubelet
metricsPort: 9431
# RBAC cannot keep each agent to its own node, taint and condition. An admission policy does.
admissionPolicy: true

# On a node without NVIDIA's GPUs the agent writes nothing. To spare those nodes the pod, under
# the GPU Operator: {nvidia.com/gpu.present: "true"}
nodeSelector: {}
tolerations:
  - operator: Exists
priorityClassName: ""
hostNetwork: false
env: []
# There is no limit, since a test makes a CUDA context on each GPU.
resources:
  requests: {cpu: 10m, memory: 100Mi}
