# docs/operating.md has the rest.
#   deploy/make-secrets deploy/kubernetes/secrets
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleetprof

resources: [namespace.yaml, redis.yaml, api.yaml, worker.yaml, agent.yaml, network.yaml]

# Build the Dockerfile, push it, and name it here.
images:
  - {name: fleetprof, newName: registry.example/fleetprof, newTag: "1"}

# For memory profiles:
# patches:
#   - path: memory.yaml

configMapGenerator:
  - {name: fleetprof-ca, files: [secrets/ca.crt]}

# One secret for each, since a node can read the whole of any secret that its pods use.
secretGenerator:
  - {name: fleetprof-admin-token, files: [value=secrets/admin-token]}
  - {name: fleetprof-agent-token, files: [value=secrets/agent-token]}
  - {name: fleetprof-redis-password, files: [value=secrets/redis-password]}
  - {name: fleetprof-api-tls, files: [tls.crt=secrets/api.crt, tls.key=secrets/api.key]}
  - {name: fleetprof-redis-tls, files: [tls.crt=secrets/redis.crt, tls.key=secrets/redis.key]}
  - {name: fleetprof-agent-tls, files: [tls.crt=secrets/agent.crt, tls.key=secrets/agent.key]}
