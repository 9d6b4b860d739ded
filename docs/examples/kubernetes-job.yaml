# The job starts only if its GPUs pass. `kubectl describe pod` shows the cause if they do not.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - name: gpudoctor
          image: gpudoctor  # built from the Dockerfile here, and pushed to your registry
          args: [check, --expect-gpus, "2", --nccl, --report, "line:/dev/termination-log"]
          resources:
            limits:
              nvidia.com/gpu: 2  # as many as the job, whose GPUs these then become
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: train
          image: your-training-image
          resources:
            limits:
              nvidia.com/gpu: 2
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm  # NCCL needs more than the default 64 MiB
          emptyDir: {medium: Memory}
