# Two pgtandem pods behind the Service "pgtandem". docs/containers.md explains each part.
#
# Set the image, the nodes' addresses and the three secrets. Then:
#
#   kubectl apply -f kubernetes.yaml

apiVersion: v1
kind: ConfigMap
metadata:
  name: pgtandem
data:
  pgtandem.hcl: |
    front {
      listen = ["*:6432"]

      # Their sum must stay below terminationGracePeriodSeconds.
      drain_delay   = "10s"
      drain_timeout = "30s"

      # One entry for each pod, so that a cancel request reaches the pod of its client.
      peers = [
        "pgtandem-0.pgtandem-peers.${env("POD_NAMESPACE")}.svc.cluster.local:6432",
        "pgtandem-1.pgtandem-peers.${env("POD_NAMESPACE")}.svc.cluster.local:6432",
      ]
      peer_secret = file("secrets/peers")
    }

    cluster "main" {
      max_connections = 40 # from each pod to each node

      # Each address must always lead to the same server, whatever its role.
      node "a" { address = "postgres-0.postgres:5432" }
      node "b" { address = "postgres-1.postgres:5432" }

      monitor {
        user     = "pgtandem_monitor"
        password = file("secrets/monitor")
      }
    }

    database "app" { cluster = "main" }

    user "app" { password = file("secrets/app") }

    admin { listen = "*:9432" }
---
apiVersion: v1
kind: Secret
metadata:
  name: pgtandem
stringData:
  monitor: CHANGE ME
  app: CHANGE ME
  # pgtandem does not start until this has 16 characters. Use: openssl rand -hex 32
  peers: CHANGE ME
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pgtandem
spec:
  replicas: 2
  serviceName: pgtandem-peers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: pgtandem}
  template:
    metadata:
      labels: {app: pgtandem}
    spec:
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: pgtandem
          image: pgtandem:latest # the image that you built from the Dockerfile and pushed
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: postgres, containerPort: 6432}
            - {name: http, containerPort: 9432}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/pgtandem, readOnly: true}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: pgtandem}
              - secret:
                  name: pgtandem
                  items:
                    - {key: monitor, path: secrets/monitor}
                    - {key: app, path: secrets/app}
                    - {key: peers, path: secrets/peers}
---
# Clients connect here.
apiVersion: v1
kind: Service
metadata:
  name: pgtandem
spec:
  selector: {app: pgtandem}
  ports:
    - {name: postgres, port: 6432, targetPort: postgres}
---
# This gives each pod its name in front.peers, also while the pod drains.
apiVersion: v1
kind: Service
metadata:
  name: pgtandem-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: pgtandem}
  ports:
    - {name: postgres, port: 6432, targetPort: postgres}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pgtandem
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: pgtandem}
