apiVersion: v2
name: gpudoctor
description: Marks the nodes whose NVIDIA GPUs have failed, and tests them before they return
version: 1.0.0
kubeVersion: ">=1.30.0-0"
