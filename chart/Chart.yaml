apiVersion: v2
name: priority-operator
description: Pod priority policy and safe preemption, beside the stock scheduler
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
