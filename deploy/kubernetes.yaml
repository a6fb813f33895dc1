# Three nodes, for Kubernetes 1.31 or later. docs/guides/deploying.md says how to make their Secrets.

apiVersion: v1
kind: Namespace
metadata:
  name: kvstore
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Service
metadata: {name: kvstore-peers, namespace: kvstore}
spec:
  clusterIP: None
  # No pod is ready until the cluster is founded, and to found it they must find each other.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: kvstore}
  ports:
    - {name: https, port: 7400}
    - {name: peers, port: 7500}
---
apiVersion: v1
kind: Service
metadata: {name: kvstore, namespace: kvstore}
spec:
  selector: {app.kubernetes.io/name: kvstore}
  ports:
    - {name: https, port: 7400}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: kvstore, namespace: kvstore}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kvstore}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: kvstore, namespace: kvstore}
spec:
  serviceName: kvstore-peers
  replicas: 3
  ordinals: {start: 1}  # As `kvstore init` numbers the nodes.
  podManagementPolicy: Parallel  # Founding needs all three at once.
  minReadySeconds: 15  # For a pod to catch up before an update stops the next.
  selector:
    matchLabels: {app.kubernetes.io/name: kvstore}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kvstore}
    spec:
      # 3 s of preStop, up to 6 s to hand over and 6 s to finish requests, and then a last flush.
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false  # They would set variables that look like kvstore's own.
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: kvstore}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kvstore}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch  # Or each start opens the data files to the group.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kvstore
          image: registry.example/kvstore:VERSION  # Where you pushed deploy/Dockerfile's image.
          args:
            - serve
            - --settings=/etc/kvstore/node$(KVSTORE_ID)/settings.env
            - --data=/var/lib/kvstore/data
          env:
            - name: KVSTORE_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          ports:
            - {name: https, containerPort: 7400}
            - {name: peers, containerPort: 7500}
          # Local, because a node with no majority still serves sessions and causal reads.
          # There is no liveness probe: it could kill a node that is checking a large disk.
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: "/health?local=true"}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:
              sleep: {seconds: 3}  # Until the Service has stopped sending it new connections.
          resources:
            # No limit on CPU: a throttled primary misses heartbeats.
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kvstore}
            # Whole Secrets, because a subPath would never see a renewed certificate.
            - {name: node1, mountPath: /etc/kvstore/node1, readOnly: true}
            - {name: node2, mountPath: /etc/kvstore/node2, readOnly: true}
            - {name: node3, mountPath: /etc/kvstore/node3, readOnly: true}
      volumes:  # 288 is the mode 0440.
        - {name: node1, secret: {secretName: kvstore-node1, defaultMode: 288}}
        - {name: node2, secret: {secretName: kvstore-node2, defaultMode: 288}}
        - {name: node3, secret: {secretName: kvstore-node3, defaultMode: 288}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
