# Runs fleetprof on Kubernetes. See docs/operating.md for details.
#   deploy/make-secrets deploy/kubernetes/secrets
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleetprof

resources: [namespace.yaml, redis.yaml, api.yaml, worker.yaml, agent.yaml, network.yaml]

# Build the image from the Dockerfile, push it, and put its name here.
images:
  - {name: fleetprof, newName: registry.example/fleetprof, newTag: "1"}

# For memory profiles:
# patches:
#   - path: memory.yaml

configMapGenerator:
  - {name: fleetprof-ca, files: [secrets/ca.crt]}

# Each credential is a separate secret, because a node can read all of any secret that its pods use.
secretGenerator:
  - {name: fleetprof-admin-token, files: [value=secrets/admin-token]}
  - {name: fleetprof-agent-token, files: [value=secrets/agent-token]}
  - {name: fleetprof-redis-password, files: [value=secrets/redis-password]}
  - {name: fleetprof-api-tls, files: [tls.crt=secrets/api.crt, tls.key=secrets/api.key]}
  - {name: fleetprof-redis-tls, files: [tls.crt=secrets/redis.crt, tls.key=secrets/redis.key]}
  - {name: fleetprof-agent-tls, files: [tls.crt=secrets/agent.crt, tls.key=secrets/agent.key]}
