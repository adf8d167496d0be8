# A Dask scheduler and GPU workers. docs/deployment.md shows how to make the two secrets.
apiVersion: v1
kind: ConfigMap
metadata:
  name: covidscreen
data:
  COVIDSCREEN_WORKSPACE: s3://covidscreen/workspace
  # covidscreen reruns a task whose worker died, in parts, to find the file at fault.
  DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES: "0"
  # Under MIG, NVML refuses Dask's questions about a card's memory.
  DASK_DISTRIBUTED__DIAGNOSTICS__NVML: "False"
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /tls/tls.key
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /tls/tls.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /tls/tls.key
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: covidscreen
spec:
  podSelector:
    matchLabels: {app: covidscreen}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: covidscreen}
---
apiVersion: v1
kind: Service
metadata:
  name: covidscreen-scheduler
spec:
  selector: {app: covidscreen, role: scheduler}
  ports:
    - port: 8786
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: covidscreen-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: covidscreen, role: scheduler}
  template:
    metadata:
      labels: {app: covidscreen, role: scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: scheduler
          image: covidscreen:0.2.0
          command: [dask, scheduler]
          args: [--protocol=tls, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
          envFrom:
            - configMapRef: {name: covidscreen}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: covidscreen-tls}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: covidscreen-worker
spec:
  replicas: 4
  selector:
    matchLabels: {app: covidscreen, role: worker}
  template:
    metadata:
      labels: {app: covidscreen, role: worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker
          image: covidscreen:0.2.0
          # A pod sees one GPU, so it needs no `dask cuda worker`, which fails under MIG.
          command: [dask, worker]
          args:
            - tls://covidscreen-scheduler:8786
            - --nthreads=1
            - --memory-limit=0
            - --preload=covidscreen.cluster.preload
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          envFrom:
            - configMapRef: {name: covidscreen}
            - secretRef: {name: covidscreen-s3}
          env:
            # GKE mounts the driver's libraries here. Without them the worker sees no GPU.
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            # Without these, each image's memory goes back to the kernel, to be faulted in again.
            - {name: MALLOC_TRIM_THRESHOLD_, value: "268435456"}
            - {name: MALLOC_MMAP_THRESHOLD_, value: "33554432"}
            - {name: MALLOC_ARENA_MAX, value: "1"}
            # Tables are small on a worker, and its cores are busy with images.
            - {name: POLARS_MAX_THREADS, value: "1"}
            # The cores that decode images for this GPU.
            - name: COVIDSCREEN_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          resources:
            requests: {cpu: "8", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: "1"}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: covidscreen-tls}
