apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, serve.yaml]
# The map's name follows its contents, so a change of settings rolls the workers.
configMapGenerator:
  - name: ucb-stream
    files: [ucb.toml]
images:
  - name: ucb-stream
    newName: registry.example.com/ucb-stream
    newTag: 0.1.0
