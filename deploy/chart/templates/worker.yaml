apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetprof-worker
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels: {app: fleetprof-worker}
  template:
    metadata:
      labels: {app: fleetprof-worker}
    spec:
      {{- include "fleetprof.pod" (list . .Values.worker) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: worker
          {{- include "fleetprof.image" . | nindent 10 }}
          command: [fleetprof-worker]
          env:
            {{- include "fleetprof.serviceVariables" . | nindent 12 }}
            {{- include "fleetprof.settings" .Values.worker.settings | indent 12 }}
          # No liveness probe. A worker that waits for Redis holds unstored results, so it must not be restarted.
          readinessProbe:
            exec:
              command: [python, -m, fleetprof_workers.dispatcher.probe]
            periodSeconds: 30
            timeoutSeconds: 15
          resources: {{ toJson .Values.worker.resources }}
          {{- include "fleetprof.unprivileged" 10001 | nindent 10 }}
          volumeMounts:
            - {name: ca, mountPath: /run/ca, readOnly: true}
            - {name: redis, mountPath: /run/redis, readOnly: true}
      volumes:
        {{- include "fleetprof.serviceVolumes" . | nindent 8 }}
