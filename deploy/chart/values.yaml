image:
  # Where you pushed the image that tools/release builds.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

api:
  replicas: 2
  # Further host names or IP addresses for its certificate.
  names: []
  # As in docs/settings.md, such as {retention: 86400, public_url: "https://fleetprof.example.com"}.
  settings: {}
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 2
  settings: {}
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []

agent:
  # Allows recorders, and rules with the condition `stall`.
  recording: false
  # Allows memory profiles, which inject code into their targets and need six more capabilities.
  memory: false
  # Adds CAP_PERFMON, so that native frames need no stop. Turn it off for a kernel before 5.8.
  perfEvents: true
  # Lets the agents read the cluster's pods, ReplicaSets and Jobs, for a pod's own labels and its owner.
  podLabels: true
  # Such as {allow_source: true, label: [env=prod]}.
  settings: {}
  # Set no limits. A kill at a memory limit can take the target of a memory profile with it, and a CPU limit
  # can throttle the agent while it has a target paused. It limits itself with `cpu_budget`.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {kubernetes.io/os: linux}
  # Every node, since GPU nodes are usually tainted.
  tolerations:
    - operator: Exists
  priorityClassName: ""

redis:
  # To use your own Redis: a Secret with its `url`. With a `ca.crt` there too, end the URL with
  # ?ssl_ca_certs=/run/redis/ca.crt. The rest of this section is then unused.
  existingSecret: ""
  image: redis:7.2-alpine
  maxmemory: 2gb
  storage: 10Gi
  # Default: the cluster's.
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 2Gi}
    # Rewriting the append-only file can double the memory that Redis uses.
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []

secrets:
  # With false, you supply the Secrets that docs/kubernetes.md lists.
  create: true
  # These are made at the first install, unless you give them, and are then kept.
  adminToken: ""
  agentToken: ""
  caCert: ""
  caKey: ""

ingress:
  # Setting it makes the Ingress.
  host: ""
  className: ""
  tlsSecret: ""
  # The API speaks TLS, and holds a request for up to five minutes.
  annotations:
    nginx.ingress.kubernetes.io/backend-protocol: HTTPS
    nginx.ingress.kubernetes.io/proxy-read-timeout: "330"
    nginx.ingress.kubernetes.io/proxy-body-size: 32m

serviceMonitor:
  enabled: false
  # Those by which your Prometheus selects it.
  labels: {}

# Lets only the API and the workers call Redis and the agents.
networkPolicy: true

# An upgrade deletes those that you have taken out of these lists, and leaves any that were added in another way.
# - {name: oncall, existingSecret: slack}     The Secret has its `url`, and for a webhook its signing `secret`.
destinations: []
# - {name: web, labels: {app: web}, keep: 15m, notify: oncall}
recorders: []
# - {name: hot-web, selector: {labels: {app: web}}, condition: {type: cpu, above_cores: 0.9, for: 30s}}
rules: []
