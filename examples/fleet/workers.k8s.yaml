# Workers for a Temporal server and a git remote that you have already. See docs/fleet.md.
#
#   kubectl create secret generic driver-worker --from-literal=ANTHROPIC_API_KEY=... \
#     --from-literal=TEMPORAL_API_KEY=... --from-literal=GIT_TOKEN=...
#   kubectl apply -f workers.k8s.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: driver-worker
spec:
  replicas: 3
  selector:
    matchLabels: {app: driver-worker}
  template:
    metadata:
      labels: {app: driver-worker}
    spec:
      automountServiceAccountToken: false
      # --drain, and two minutes to push the work of the sessions that it then ends.
      terminationGracePeriodSeconds: 720
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          # Starts FROM driver:full, and adds your project's tools.
          image: registry.example.com/driver-worker:0.1.0
          args: [worker, --remote, "https://git.example.com/team/fleet.git", --slots, "4", --drain, 10m]
          envFrom:
            - secretRef: {name: driver-worker}
          env:
            - {name: TEMPORAL_ADDRESS, value: "temporal.example.com:7233"}
            - {name: TEMPORAL_NAMESPACE, value: default}
            - {name: GIT_CONFIG_COUNT, value: "1"}
            - {name: GIT_CONFIG_KEY_0, value: credential.helper}
            - {name: GIT_CONFIG_VALUE_0, value: '!f() { echo username=driver; echo "password=$GIT_TOKEN"; }; f'}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # It outlives the container, so a restarted worker still has its sessions' work.
            - {name: state, mountPath: /var/lib/driver}
      volumes:
        - name: state
          emptyDir: {}
