# A fleet of servers, one GPU each, at vedette-0.vedette:5555, vedette-1.vedette:5555 and so on.
# docs/cluster.md says what to create first: the image, the bundle's volume and the keys.
apiVersion: apps/v1
kind: StatefulSet  # a ZeroMQ connection stays with one server, so clients name them all
metadata:
  name: vedette
spec:
  serviceName: vedette
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: vedette}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vedette}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001  # the image's user, who must read the key
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: vedette
          image: vedette:0.1.0
          args:
            - serve
            - /bundles/v1
            - --keys=/keys
            - --in=router+bind:tcp://0.0.0.0:5555
            - --out=pub+bind:tcp://0.0.0.0:5556
            - --http=0.0.0.0:9100
            - --insecure  # for --http, which the probes need; the keys still protect ZeroMQ
            - --log-json
          env:  # left to timings, these could differ between servers, and so would the scores
            - {name: VEDETTE_STAGES, value: "1,3"}
            - {name: VEDETTE_PRECISIONS, value: "int8,fp16,fp32"}
          ports:
            - {name: frames, containerPort: 5555}
            - {name: decisions, containerPort: 5556}
            - {name: http, containerPort: 9100}
          startupProbe:  # /healthz passes while engines are built, however long that takes
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: bundles, mountPath: /bundles, readOnly: true}
            - {name: key, mountPath: /keys/server.key_secret, subPath: server.key_secret, readOnly: true}
            - {name: allowed, mountPath: /keys/allowed, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: bundles
          persistentVolumeClaim: {claimName: vedette-bundles, readOnly: true}
        - name: key
          secret: {secretName: vedette-key, defaultMode: 0440}
        - name: allowed
          configMap: {name: vedette-allowed}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: vedette
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: vedette}
  ports:
    - {name: frames, port: 5555, targetPort: frames}
    - {name: decisions, port: 5556, targetPort: decisions}
    - {name: http, port: 9100, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: vedette
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: vedette}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vedette
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: vedette}
  ingress:
    - ports: [{port: frames}, {port: decisions}]
    - ports: [{port: http}]  # it has no authentication; the node's own probes always get through
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
