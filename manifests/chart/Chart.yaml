apiVersion: v2
name: rollcall
description: Tells each pod of a multi-host job its index, its peers, its TPU identity and where it may run
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
